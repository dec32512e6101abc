package core

import (
	"context"
	"log/slog"
	"time"
)

// reports is the lines that the application's logger has yet to be given. Its handler may
// be slow, or publish, so it runs in a goroutine of its own and never under the lock.
type reports struct {
	records []slog.Record
	live    bool // the broker is running; before and after that, Start and Close write them
	writing bool
}

// maxReports bounds the unwritten lines. Later ones are left out.
const maxReports = 1024

// Report gives the application's logger a line, soon.
func (c *Core) Report(level slog.Level, message string, attrs ...slog.Attr) {
	r := &c.reports
	if len(r.records) < maxReports {
		record := slog.NewRecord(time.Now(), level, message, 0)
		record.AddAttrs(attrs...)
		r.records = append(r.records, record)
	}
	if r.live && !r.writing && c.err == nil {
		r.writing = true
		c.background.Go(c.writeReports)
	}
}

// writeReports is called without the lock.
func (c *Core) writeReports() {
	for {
		c.mu.Lock()
		records := c.reports.records
		c.reports.records, c.reports.writing = nil, len(records) > 0
		c.mu.Unlock()
		if len(records) == 0 {
			return
		}
		for _, r := range records {
			if h := c.config.Options.Logger.Handler(); h.Enabled(context.Background(), r.Level) {
				_ = h.Handle(context.Background(), r) // as slog.Logger does
			}
		}
	}
}
