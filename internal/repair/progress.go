package repair

import (
	"cmp"
	"context"
	"time"
)

// Progress is millrace.Progress, which documents it.
type Progress struct {
	Step        string
	Done, Total int64
}

// progressEvery is the least time between two reports within a step.
const progressEvery = 100 * time.Millisecond

// meter reports the progress of long work, and tells it when to give up.
type meter struct {
	ctx     context.Context
	stopped func() error // another reason to give up; may be nil
	report  func(Progress)
	now     Progress
	told    time.Time
}

// step runs one part of the work, and reports at least its beginning and its end.
func (m *meter) step(name string, total int64, work func() error) error {
	m.now = Progress{Step: name, Total: total}
	m.tell()
	if err := m.add(0); err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	m.now.Done = cmp.Or(total, m.now.Done)
	m.now.Total = m.now.Done
	m.tell()
	return nil
}

// add counts work done, and returns an error if the rest is not wanted.
func (m *meter) add(n int64) error {
	m.now.Done += n
	if m.now.Total > 0 {
		m.now.Done = min(m.now.Done, m.now.Total)
	}
	if time.Since(m.told) >= progressEvery {
		m.tell()
	}
	if err := m.ctx.Err(); err != nil || m.stopped == nil {
		return err
	}
	return m.stopped()
}

func (m *meter) tell() {
	if m.report != nil {
		m.report(m.now)
	}
	m.told = time.Now()
}
