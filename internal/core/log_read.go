package core

import (
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/segment"
)

// Load gives c more records, or moves it past a hole. Stored records are read without
// the lock if r is the caller's own. It then returns nil with c unchanged if anything
// has changed meanwhile, and the caller looks again.
func (l *Log) Load(c *log.Cursor, limit int64, r *log.Reader) error {
	in, stored := l.Fill(c, limit)
	if !stored {
		return nil
	}
	if r == nil {
		return new(log.Reader).Load(&l.Log, in, c, limit)
	}
	var err error
	loaded, at := *c, c.Offset()
	if failed := l.entity.core.Unlocked(func() { err = r.Load(&l.Log, in, &loaded, limit) }); failed != nil {
		return failed
	}
	switch {
	case l.entity.Usable() != nil:
		return l.entity.Usable()
	case c.Offset() != at || c.Loaded() || !l.Holds(in.ID):
		return nil
	case err == nil:
		*c = loaded
	}
	return err
}

// Scan visits the records in [from, to) until visit returns false. It reads under
// the lock, so it is for short ranges.
func (l *Log) Scan(from, to int64, visit func(offset int64, r segment.Record) bool) error {
	return l.ScanWith(new(log.Cursor), from, to, visit)
}

// ScanWith is Scan that reads no disk for the block which a cursor holds.
func (l *Log) ScanWith(c *log.Cursor, from, to int64, visit func(offset int64, r segment.Record) bool) error {
	for c.MoveTo(from); c.Offset() < to; {
		if !c.Loaded() {
			if err := l.Load(c, to, nil); err != nil {
				return err
			}
		}
		if offset, r := c.Next(); r != nil && (offset >= to || !visit(offset, r)) {
			break
		}
	}
	return nil
}

// ScanIntact is Scan that passes over damage, and leaves it for a consumer to report.
func (l *Log) ScanIntact(from, to int64, visit func(offset int64, r segment.Record) bool) error {
	for {
		err := l.Scan(from, to, visit)
		damage, ok := errors.AsType[*log.Damage](err)
		if !ok {
			return err
		}
		from = damage.End
	}
}

// BlockAt returns an offset before which nothing was appended at or after t. It reads
// the index of one segment.
func (l *Log) BlockAt(t int64) (int64, error) {
	from, in := l.Since(t)
	if in.ID == 0 {
		return from, nil
	}
	return l.entity.core.disk.Since(in, t)
}

// IsDamage reports whether err is that of a block which cannot be read back.
func IsDamage(err error) bool {
	_, ok := errors.AsType[*log.Damage](err)
	return ok
}

// Explain turns an error from reading l into one for the application.
func (l *Log) Explain(err error) error {
	if err == nil || errors.Is(err, errs.ErrClosed) || errors.Is(err, errs.ErrFailed) || errors.Is(err, errs.ErrNotFound) {
		return err
	}
	if IsDamage(err) {
		return fmt.Errorf("%w: %v: %w; those messages are lost unless a backup has them", errs.ErrCorrupt, l, err)
	}
	// Damage to the index is no ErrCorrupt: the next call would not get past it.
	return fmt.Errorf("millrace: cannot read %v: %w", l, err)
}
