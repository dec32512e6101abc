package transactions

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// scene has one of all that a transaction can touch, with a delivery and records in hand.
type scene struct {
	*testing.T
	broker       *millrace.Broker
	table        *millrace.Table
	work, output *millrace.Queue
	events, log  *millrace.Topic
	group        *millrace.ConsumerGroup
	member       *millrace.Member
	delivery     *millrace.Delivery
	records      []millrace.Record
}

func declare(t *testing.T, b *millrace.Broker) *scene {
	s := &scene{T: t, broker: b}
	s.table = kit.Must(b.DeclareTable("table"))
	s.work = kit.Must(b.DeclareQueue("work", millrace.QueueConfig{AckTimeout: time.Minute}))
	s.output = kit.Must(b.DeclareQueue("output", millrace.QueueConfig{MaxLength: 2, Overflow: millrace.WaitForRoom, DedupWindow: time.Hour}))
	s.events = kit.Must(b.DeclareTopic("events", millrace.TopicConfig{}))
	s.log = kit.Must(b.DeclareTopic("log", millrace.TopicConfig{}))
	s.group = kit.Must(b.DeclareGroup("group", millrace.GroupConfig{Topics: []string{"events"}}))
	return s
}

func stage(t *testing.T, b *millrace.Broker) *scene {
	s := declare(t, b)
	kit.Check(put(b, s.table, "old", "1"))
	kit.Check(s.work.Publish(t.Context(), kit.Messages("job")...))
	kit.Check(s.events.Publish(t.Context(), kit.Messages("a", "b", "c")...))
	s.delivery = kit.Must(s.work.Receive(t.Context()))
	s.member = kit.Must(s.group.Join())
	s.records = kit.Must(s.member.Poll(t.Context(), 3))
	return s
}

func play(t *testing.T, test func(*scene)) {
	t.Helper()
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) { test(stage(t, b)) })
}

func (s *scene) update(fn func(*millrace.Tx) error) error { return s.broker.Update(s.Context(), fn) }

func (s *scene) everything(tx *millrace.Tx) error {
	return errors.Join(
		tx.Ack(s.delivery), tx.CommitOffset(s.records[1]), tx.Put(s.table, "new", []byte("2")), tx.Delete(s.table, "old"),
		tx.Publish(s.output, millrace.Message{ID: "id", Body: []byte("out")}), tx.Publish(s.log, kit.Messages("logged")...))
}

type facts struct {
	rows, log         string
	work, output, lag int64
}

var (
	untouched = facts{rows: "old=1", work: 1, lag: 3}
	applied   = facts{rows: "new=2", log: "logged", output: 1, lag: 1}
)

func (s *scene) facts() facts {
	work := kit.Must(s.work.Stats())
	return facts{
		rows: strings.Join(listed(s.table.Scan(s.Context(), millrace.Range{})), " "),
		log:  strings.Join(kit.Read(s, s.log, millrace.ReadOptions{}), " "),
		work: work.Ready + work.InFlight + work.Delayed, output: kit.Must(s.output.Stats()).Ready, lag: kit.Must(s.group.Lag()),
	}
}

func TestAllIsAppliedAtOnce(t *testing.T) {
	play(t, func(s *scene) {
		calls := 0
		kit.Check(s.update(func(tx *millrace.Tx) error {
			calls++
			kit.Check(s.everything(tx))
			kit.WantEqual(s, s.facts(), untouched)
			return nil
		}))
		kit.WantEqual(s, calls, 1)
		kit.WantEqual(s, s.facts(), applied)
		kit.WantErr(s, s.delivery.Ack(), millrace.ErrStale)
	})
}

func TestNothingIsAppliedUnlessTheFunctionSucceeds(t *testing.T) {
	failure := errors.New("no")
	for name, fail := range map[string]func(*scene){
		"an error": func(s *scene) {
			kit.WantErr(s, s.update(func(tx *millrace.Tx) error { return errors.Join(s.everything(tx), failure) }), failure)
		},
		"a panic": func(s *scene) {
			defer func() { kit.WantEqual(s, recover() == failure, true) }() //nolint:errorlint // the very value
			kit.Check(s.update(func(tx *millrace.Tx) error {
				kit.Check(s.everything(tx))
				panic(failure)
			}))
		},
		"a context that ends": func(s *scene) {
			ctx, cancel := context.WithCancel(s.Context())
			kit.WantErr(s, s.broker.Update(ctx, func(tx *millrace.Tx) error {
				cancel()
				return s.everything(tx)
			}), context.Canceled)
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				fail(s)
				kit.WantEqual(s, s.facts(), untouched)
				kit.Check(s.update(s.everything))
				kit.WantEqual(s, s.facts(), applied)
			})
		})
	}
}

func TestWhatWasAcceptedIsCheckedAgainAtTheEnd(t *testing.T) {
	for _, tc := range []struct {
		name      string
		meanwhile func(*scene) error
		want      error
	}{
		{"the delivery is nacked", func(s *scene) error { return s.delivery.Nack(nil) }, millrace.ErrStale},
		{"the delivery times out", func(*scene) error { time.Sleep(2 * time.Minute); return nil }, millrace.ErrStale},
		{"the offset is committed", func(s *scene) error { return s.member.Commit(s.Context(), s.records[1]) }, millrace.ErrStale},
		{"the group seeks", func(s *scene) error { return s.group.Seek(s.Context(), millrace.Oldest()) }, millrace.ErrStale},
		{"the member leaves", func(s *scene) error { return s.member.Close() }, millrace.ErrStale},
		{"the ID is used", func(s *scene) error { return s.output.Publish(s.Context(), millrace.Message{ID: "id"}) }, millrace.ErrDuplicate},
		{"the queue fills", func(s *scene) error { return s.output.Publish(s.Context(), kit.Messages("1", "2")...) }, millrace.ErrFull},
	} {
		t.Run(tc.name, func(t *testing.T) {
			play(t, func(s *scene) {
				var before facts
				kit.WantErr(s, s.update(func(tx *millrace.Tx) error {
					kit.Check(s.everything(tx))
					kit.Check(tc.meanwhile(s))
					before = s.facts()
					return nil
				}), tc.want)
				kit.WantEqual(s, s.facts(), before)
				kit.WantEqual(s, before.rows, untouched.rows)
			})
		})
	}
}

func TestATableDeletedMeanwhileFailsTheWhole(t *testing.T) {
	play(t, func(s *scene) {
		kit.WantErr(s, s.update(func(tx *millrace.Tx) error { return errors.Join(s.everything(tx), s.table.Delete()) }), millrace.ErrNotFound)
		kit.WantBodies(s, kit.Read(s, s.log, millrace.ReadOptions{}))
		kit.WantBodies(s, listed(kit.Must(s.broker.DeclareTable("table")).Scan(s.Context(), millrace.Range{})))
	})
}

func TestARefusedCallAddsNothingAndTheTransactionGoesOn(t *testing.T) {
	play(t, func(s *scene) {
		other := stage(s.T, kit.Open(s, "", &millrace.Options{InMemory: true}))
		nowhere := kit.Must(s.broker.DeclareExchange("nowhere", millrace.ExchangeConfig{}))
		var plain millrace.Record
		for r, err := range s.events.Read(s.Context(), millrace.ReadOptions{}) {
			kit.Check(err)
			plain = r
		}
		kit.Check(s.update(func(tx *millrace.Tx) error {
			kit.Check(s.everything(tx))
			for want, refusals := range map[error][]error{
				millrace.ErrDuplicate:  {tx.Publish(s.output, millrace.Message{ID: "id"})},
				millrace.ErrUnroutable: {tx.Publish(nowhere, millrace.Message{})},
				millrace.ErrStale:      {tx.Ack(s.delivery), tx.CommitOffset(s.records[1]), tx.CommitOffset(s.records[0])},
				millrace.ErrTooLarge: {
					tx.Put(s.table, strings.Repeat("k", 64<<10+1), nil),
					tx.Publish(s.log, millrace.Message{}, millrace.Message{Key: strings.Repeat("k", 64<<10+1)}),
					tx.Publish(s.output, kit.Messages("1", "2", "3")...),
				},
				millrace.ErrInvalid: {
					tx.CommitOffset(plain), tx.CommitOffset(other.records[0]), tx.Ack(nil), tx.Ack(&millrace.Delivery{}), tx.Ack(other.delivery),
					tx.Publish(nil), tx.Publish((*millrace.Queue)(nil)), tx.Publish(other.log, millrace.Message{}),
					tx.Put(nil, "k", nil), tx.Put(other.table, "k", nil), tx.Clear(nil), scanError(tx.Scan(nil, millrace.Range{})),
					tx.Seek(nil, millrace.Oldest()), tx.Seek(other.group, millrace.Oldest()),
				},
			} {
				for i, err := range refusals {
					if !errors.Is(err, want) {
						s.Errorf("call %d gave %v, want %v", i, err, want)
					}
				}
			}
			return nil
		}))
		kit.WantEqual(s, s.facts(), applied)
		kit.WantEqual(s, other.facts(), untouched)
	})
}

func TestPublishNeverWaitsForRoomAndCountsTheRoomThatItsAcksMake(t *testing.T) {
	play(t, func(s *scene) {
		kit.Check(s.output.Publish(s.Context(), kit.Messages("1", "2")...))
		first := kit.Must(s.output.Receive(s.Context()))
		kit.Check(s.update(func(tx *millrace.Tx) error {
			kit.WantErr(s, tx.Publish(s.output, kit.Messages("refused")...), millrace.ErrFull)
			return errors.Join(tx.Ack(first), tx.Publish(s.output, kit.Messages("3")...))
		}))
		kit.WantBodies(s, kit.Drain(s.output), "2", "3")
	})
}

func TestARepeatedIDAndACommittedOffsetAreRefusedLater(t *testing.T) {
	play(t, func(s *scene) {
		kit.Check(s.update(s.everything))
		kit.Check(s.update(func(tx *millrace.Tx) error {
			kit.WantErr(s, tx.Publish(s.output, millrace.Message{ID: "id"}), millrace.ErrDuplicate)
			kit.WantErr(s, tx.CommitOffset(s.records[1]), millrace.ErrStale)
			return tx.CommitOffset(s.records[2])
		}))
		kit.WantEqual(s, kit.Must(s.group.Lag()), 0)
	})
}

func TestATxIsUselessAfterItsFunction(t *testing.T) {
	play(t, func(s *scene) {
		var kept *millrace.Tx
		kit.Check(s.update(func(tx *millrace.Tx) error { kept = tx; return nil }))
		kit.Check(s.update(func(*millrace.Tx) error {
			_, get := kept.Get(s.table, "old")
			for _, err := range []error{
				get, kept.Put(s.table, "k", nil), kept.Delete(s.table, "old"), kept.Clear(s.table), scanError(kept.Scan(s.table, millrace.Range{})),
				kept.Publish(s.log, millrace.Message{}), kept.Ack(s.delivery), kept.CommitOffset(s.records[0]), kept.Seek(s.group, millrace.Newest()),
			} {
				kit.WantErr(s, err, millrace.ErrClosed)
			}
			return nil
		}))
		kit.WantEqual(s, s.facts(), untouched)
	})
}

func TestTheCallerOwnsWhatItPassesAndGets(t *testing.T) {
	play(t, func(s *scene) {
		kit.Check(s.update(func(tx *millrace.Tx) error {
			data, headers := []byte("abc"), map[string]string{"h": "1"}
			kit.Check(errors.Join(tx.Put(s.table, "k", data), tx.Publish(s.output, millrace.Message{Body: data, Headers: headers})))
			clear(data)
			clear(headers)
			clear(kit.Must(tx.Get(s.table, "k")))
			clear(kit.Must(tx.Get(s.table, "old")))
			for row, err := range tx.Scan(s.table, millrace.Range{}) {
				kit.Check(err)
				clear(row.Value)
			}
			return nil
		}))
		clear(kit.Must(s.table.Get("k")))
		for row, err := range s.table.Scan(s.Context(), millrace.Range{}) {
			kit.Check(err)
			clear(row.Value)
		}
		kit.WantEqual(s, s.facts().rows, "k=abc old=1")
		d := kit.Must(s.output.TryReceive())
		kit.WantEqual(s, string(d.Body)+d.Headers["h"], "abc1")
	})
}

func TestASlowTransactionHoldsUpOnlyOtherTransactions(t *testing.T) {
	play(t, func(s *scene) {
		var wg sync.WaitGroup
		wg.Go(func() {
			kit.Check(s.update(func(tx *millrace.Tx) error { time.Sleep(time.Hour); return tx.Clear(s.table) }))
		})
		synctest.Wait()
		began := time.Now()
		kit.Check(s.log.Publish(s.Context(), millrace.Message{}))
		kit.Check(s.delivery.Ack())
		kit.WantEqual(s, text(s.table.Get("old")), "1")
		kit.WantEqual(s, time.Since(began), 0)

		ctx, cancel := context.WithTimeout(s.Context(), time.Second)
		defer cancel()
		kit.WantErr(s, s.broker.Update(ctx, func(*millrace.Tx) error { panic("ran out of turn") }), context.DeadlineExceeded)
		kit.Check(s.update(func(tx *millrace.Tx) error {
			kit.WantEqual(s, text(tx.Get(s.table, "old")), missing)
			return nil
		}))
		wg.Wait()
	})
}

func TestCloseWakesAWaitingUpdateAndFailsTheRunningOne(t *testing.T) {
	play(t, func(s *scene) {
		waiting := make(chan error)
		kit.WantErr(s, s.update(func(tx *millrace.Tx) error {
			kit.Check(s.everything(tx))
			go func() { waiting <- put(s.broker, s.table, "k", "v") }()
			synctest.Wait()
			kit.Check(s.broker.Close())
			kit.WantErr(s, <-waiting, millrace.ErrClosed)
			return nil
		}), millrace.ErrClosed)
		_, err := s.table.Get("old")
		kit.WantErr(s, err, millrace.ErrClosed)
	})
}

func TestAHandlerThatSettlesInATransactionIsNotSettledAgain(t *testing.T) {
	play(t, func(s *scene) {
		kit.Check(errors.Join(s.delivery.Release(0), s.member.Close()))
		ctx, cancel := context.WithTimeout(s.Context(), time.Hour)
		defer cancel()
		var wg sync.WaitGroup
		after := errors.New("a failure after the commit")
		wg.Go(func() {
			kit.Check(s.work.Consume(ctx, func(_ context.Context, d *millrace.Delivery) error {
				return errors.Join(after, s.update(func(tx *millrace.Tx) error { return errors.Join(tx.Publish(s.output, d.Message), tx.Ack(d)) }))
			}, millrace.ConsumeOptions{}))
		})
		calls := 0
		kit.Check(s.group.Consume(ctx, func(_ context.Context, r millrace.Record) error {
			calls++
			return errors.Join(after, s.update(func(tx *millrace.Tx) error { return errors.Join(tx.Publish(s.log, r.Message), tx.CommitOffset(r)) }))
		}, millrace.ConsumeOptions{}))
		wg.Wait()
		kit.WantEqual(s, calls, 3)
		kit.WantEqual(s, s.facts(), facts{rows: "old=1", log: "a b c", output: 1})
	})
}

func TestClearAndSeekRebuildAProjection(t *testing.T) {
	play(t, func(s *scene) {
		kit.Check(s.member.Commit(s.Context(), s.records[1]))
		rebuild := func(tx *millrace.Tx) error {
			return errors.Join(tx.Clear(s.table), tx.Seek(s.group, millrace.Oldest()))
		}
		kit.WantErr(s, s.update(func(tx *millrace.Tx) error { return errors.Join(rebuild(tx), context.Canceled) }), context.Canceled)
		kit.WantEqual(s, s.facts(), facts{rows: "old=1", work: 1, lag: 1})
		kit.Check(s.update(rebuild))
		kit.WantEqual(s, s.facts(), facts{work: 1, lag: 3})
		kit.WantErr(s, s.update(func(tx *millrace.Tx) error { return tx.CommitOffset(s.records[2]) }), millrace.ErrStale)
		kit.WantEqual(s, len(kit.Must(s.member.Poll(s.Context(), 9))), 3)
	})
}

func TestMaxBatchBytesCountsRowsAndMessagesTogether(t *testing.T) {
	s := declare(t, kit.Open(t, "", &millrace.Options{InMemory: true, MaxMessageBytes: 1000, MaxBatchBytes: 1000}))
	kit.Check(s.update(func(tx *millrace.Tx) error {
		for range 10 {
			kit.Check(tx.Put(s.table, "same", make([]byte, 600)))
		}
		kit.WantErr(t, tx.Put(s.table, "other", make([]byte, 600)), millrace.ErrTooLarge)
		kit.WantErr(t, tx.Publish(s.log, millrace.Message{Body: make([]byte, 600)}), millrace.ErrTooLarge)
		return nil
	}))
	kit.WantEqual(t, len(listed(s.table.Scan(t.Context(), millrace.Range{}))), 1)
}

func TestAReadInsideUpdateCoversEveryTransactionBeforeIt(t *testing.T) {
	b := kit.Open(t, t.TempDir(), nil)
	topic := kit.Must(b.DeclareTopic("t", millrace.TopicConfig{Partitions: 2, IndexKeys: true}))
	q := kit.Must(b.DeclareQueue("q", millrace.QueueConfig{}))
	var racers sync.WaitGroup
	for range 8 {
		racers.Go(func() {
			for i, key := range kit.Numbered("k", 50) {
				kit.Check(b.Update(t.Context(), func(tx *millrace.Tx) error {
					for _, err := range topic.Read(t.Context(), millrace.ReadOptions{Key: key}) {
						return err
					}
					return tx.Publish(topic, millrace.Message{Key: key})
				}))
				kit.Check(b.Update(t.Context(), func(tx *millrace.Tx) error {
					for m, err := range q.Browse(t.Context()) {
						if err != nil || m.Key == key || i >= 10 {
							return err
						}
					}
					return tx.Publish(q, millrace.Message{Key: key})
				}))
			}
		})
	}
	racers.Wait()
	kit.WantEqual(t, [2]int{len(kit.Read(t, topic, millrace.ReadOptions{})), len(kit.Drain(q))}, [2]int{50, 10})
}
