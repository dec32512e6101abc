package backlog

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/spec"
)

// NextMessage returns the log's next message, or nil if it only made progress towards one. With report,
// it settles what is damaged, and returns the error for the caller.
func (l *Log) NextMessage(report bool) (*Message, error) {
	first := l.returned.Min()
	if first != nil && first.Value.heldBy != nil {
		if l.unreadNext = !l.unreadNext; l.unreadNext && l.hasUnread() && !l.lane.stalls() {
			first = nil
		}
	}
	if first != nil && first.Value.bare {
		return nil, l.backlog.ReadUnlocked(func() error { return first.Value.reload(report) })
	} else if first != nil {
		l.returned.Remove(first)
		return first.Value, nil
	}
	l.skipSettled()
	if l.cursor.Offset() >= l.Visible() {
		return nil, nil
	}
	if !l.cursor.Loaded() {
		if _, stored := l.Fill(&l.cursor, l.Next); stored {
			err := l.backlog.ReadUnlocked(func() error { return l.load(l.ownReader()) })
			if err != nil && report {
				err = l.lose(err)
			}
			return nil, err
		} else if l.cursor.Offset() >= l.Visible() {
			return nil, nil
		}
	}
	return l.Read(), nil
}

// ReadUnlocked runs read, which reads a block and lets go of the lock for that, or else waits for
// whoever is doing so.
func (b *Backlog) ReadUnlocked(read func() error) error {
	if !b.loading.TryLock() {
		return cmp.Or(b.Core().Unlocked(func() {
			b.loading.Lock()
			b.loading.Unlock() //nolint:staticcheck // it only waits for the other reader
		}), b.Consumable())
	}
	defer b.loading.Unlock()
	return cmp.Or(read(), b.Consumable())
}

func (l *Log) ownReader() *log.Reader {
	if l.reader == nil {
		l.reader = new(log.Reader)
	}
	return l.reader
}

func (l *Log) load(r *log.Reader) error {
	defer l.backlog.common.cacheBlock(l)
	return l.Load(&l.cursor, l.Next, r)
}

// lose settles the messages of a block that is damaged, and returns the error for
// the caller. Any other error changes nothing.
func (l *Log) lose(err error) error {
	damage, ok := errors.AsType[*log.Damage](err)
	if !ok {
		return l.Explain(err)
	}
	b, from, to := l.backlog, l.cursor.Offset(), min(damage.End, l.Next)
	count, ready := to-from-l.settled.Count(from, to), b.Ready()
	// Their sizes are lost with them, so they count as average.
	bytes := int64(float64(ready.Bytes) * float64(count) / float64(max(ready.Count, count, 1)))
	l.GiveUp(from, to)
	l.SettleRange(from, to)
	b.CountSettled(spec.Amount{Count: count, Bytes: bytes}, spec.Damaged)
	b.passLocksOwnedIn(l, from, to)
	b.Rules.RoomFreed()
	return l.Explain(fmt.Errorf("%d messages at %w", count, err))
}
