package bench

import (
	"context"
	"fmt"
	"runtime/metrics"
	"strconv"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/stream"
)

// The input is two minutes of 100-byte records, in which each key comes once a minute.
const (
	streamKeys    = 1_000_000
	streamRecords = 2 * streamKeys
)

func streamMessage(body []byte) func(int) millrace.Message {
	return func(i int) millrace.Message {
		const stride = 618_033 // shares no factor with streamKeys, so it visits all, out of order
		return millrace.Message{
			Key: "key-" + strconv.FormatInt(int64(i)*stride%streamKeys, 10), Body: body[i%4:][:100],
			Time: time.Unix(0, int64(i)*int64(time.Minute/streamKeys)),
		}
	}
}

// BenchmarkStream times jobs at Synced. Each operation is a pass over the whole input.
// "of-replay" is the job's rate as a fraction of a plain group's, measured just before
// each pass on the same topic, and "heap-MiB" is the most that was live during a pass.
func BenchmarkStream(b *testing.B) {
	broker := openBroker(b, millrace.Synced)
	in := kit.Must(broker.DeclareTopic("in", millrace.TopicConfig{Partitions: 4}))
	fill(in, streamRecords, streamMessage(append([]byte{0, 1, 2, 3}, make([]byte, 100)...)))

	// It keeps half of the records, and shares them between two topics.
	b.Run("FilterAndRoute", func(b *testing.B) {
		streamMeasure(b, broker, in, streamRecords/2, func(_ *stream.Job, records *stream.Stream[[]byte], out [2]*millrace.Topic) {
			records.Filter(func(body []byte) bool { return body[0] < 2 }).
				Route(func(body []byte) millrace.Destination { return out[body[0]] }, stream.Bytes())
		})
	})
	// It closes both windows, so it publishes as many counts as it reads records.
	b.Run("WindowedCount", func(b *testing.B) {
		streamMeasure(b, broker, in, streamRecords, func(_ *stream.Job, records *stream.Stream[[]byte], out [2]*millrace.Topic) {
			counts := stream.CountIn(records, stream.Window{Size: time.Minute})
			stream.Map(counts, func(w stream.Windowed[int64]) int64 { return w.Value }).To(out[0], stream.Int64())
		})
	})
	// It publishes as much, but keeps a row for each key where a window keeps sorted runs.
	b.Run("CountInTable", func(b *testing.B) {
		streamMeasure(b, broker, in, streamRecords, func(job *stream.Job, records *stream.Stream[[]byte], out [2]*millrace.Topic) {
			stream.Count(records, stream.UseTable(job, kit.Must(broker.DeclareTable("counts")), stream.Int64())).To(out[0], stream.Int64())
		})
	})
}

func streamMeasure(b *testing.B, broker *millrace.Broker, in *millrace.Topic, outputs int64, describe func(*stream.Job, *stream.Stream[[]byte], [2]*millrace.Topic)) {
	var replaying time.Duration
	var heap uint64
	for b.Loop() {
		b.StopTimer()
		replaying += streamReplay(broker)
		out := [2]*millrace.Topic{
			kit.Must(broker.DeclareTopic("out-0", millrace.TopicConfig{})), kit.Must(broker.DeclareTopic("out-1", millrace.TopicConfig{})),
		}
		job := stream.NewJob(broker, "job", stream.Config{})
		describe(job, stream.From(job, in, stream.Bytes()), out)
		kit.Check(job.Reset(b.Context(), millrace.Oldest()))
		peak := streamWatchHeap()

		b.StartTimer()
		kit.Check(job.Seal(b.Context(), time.Unix(120, 0)))
		b.StopTimer()

		heap = max(heap, peak())
		kit.WantEqual(b, kit.Must(out[0].Info()).Published+kit.Must(out[1].Info()).Published, outputs)
		kit.Check(out[0].Delete())
		kit.Check(out[1].Delete())
		b.StartTimer()
	}
	b.ReportMetric(float64(b.N)*streamRecords/b.Elapsed().Seconds(), "records/s")
	b.ReportMetric(float64(b.N)*streamRecords/replaying.Seconds(), "replay-records/s")
	b.ReportMetric(replaying.Seconds()/b.Elapsed().Seconds(), "of-replay")
	b.ReportMetric(float64(heap)/(1<<20), "heap-MiB")
}

// streamReplay returns how long a plain group takes over the input, in the faster of its two ways.
func streamReplay(broker *millrace.Broker) time.Duration {
	fastest := time.Hour
	g := kit.Must(broker.DeclareGroup("plain", millrace.GroupConfig{Topics: []string{"in"}}))
	for _, read := range []func(*millrace.ConsumerGroup, int){poll, consumeGroupBatch(millrace.BatchOptions{})} {
		kit.Check(g.Seek(context.Background(), millrace.Oldest()))
		began := time.Now()
		read(g, streamRecords)
		fastest = min(fastest, time.Since(began))
	}
	return fastest
}

// streamWatchHeap samples the live heap until peak is called.
func streamWatchHeap() (peak func() uint64) {
	result := make(chan uint64)
	go func() {
		sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		for most := uint64(0); ; {
			metrics.Read(sample)
			select {
			case result <- most:
				return
			case <-time.After(10 * time.Millisecond):
				most = max(most, sample[0].Value.Uint64())
			}
		}
	}()
	return func() uint64 { return <-result }
}

// streamStep is a job that BenchmarkStreamSteps times, and how much it must publish.
type streamStep struct {
	outputs  int
	describe func(*stream.Job, *millrace.Topic)
}

// streamCompare times a job just after a plainer one over the same records, and reports
// the fraction of that one's rate as "of-plain".
func streamCompare(b *testing.B, broker *millrace.Broker, records int, plain, timed streamStep) {
	var took [2]time.Duration
	var heap uint64
	for b.Loop() {
		for i, step := range []streamStep{plain, timed} {
			out := kit.Must(broker.DeclareTopic("out", millrace.TopicConfig{}))
			job := stream.NewJob(broker, "job", stream.Config{})
			step.describe(job, out)
			kit.Check(job.Reset(b.Context(), millrace.Oldest()))
			peak, began := streamWatchHeap(), time.Now()
			kit.Check(job.Seal(b.Context(), began))
			took[i], heap = took[i]+time.Since(began), max(heap, peak())
			kit.WantEqual(b, kit.Must(out.Info()).Published, int64(step.outputs))
			kit.Check(out.Delete())
		}
	}
	b.ReportMetric(float64(b.N*records)/took[1].Seconds(), "records/s")
	b.ReportMetric(float64(b.N*records)/took[0].Seconds(), "plain-records/s")
	b.ReportMetric(took[0].Seconds()/took[1].Seconds(), "of-plain")
	b.ReportMetric(float64(heap)/(1<<20), "heap-MiB")
}

// BenchmarkStreamHopping counts four hours of records in windows of an hour, at Synced. The
// plain job's windows tumble, and the other's hop by the minute.
func BenchmarkStreamHopping(b *testing.B) {
	for _, keys := range []int{100, 1000, 5000} {
		b.Run(fmt.Sprint(keys, "-keys"), func(b *testing.B) {
			broker, body := openBroker(b, millrace.Synced), make([]byte, 100)
			in := kit.Must(broker.DeclareTopic("in", millrace.TopicConfig{Partitions: 4}))
			fill(in, streamRecords, func(i int) millrace.Message {
				return millrace.Message{Key: "key-" + strconv.Itoa(i%keys), Body: body, Time: time.Unix(0, int64(i)*int64(4*time.Hour/streamRecords))}
			})
			count := func(hop time.Duration, windows int) streamStep {
				return streamStep{windows * keys, func(job *stream.Job, out *millrace.Topic) {
					counts := stream.CountIn(stream.From(job, in, stream.Bytes()), stream.Window{Size: time.Hour, Hop: hop})
					stream.Map(counts, func(w stream.Windowed[int64]) int64 { return w.Value }).To(out, stream.Int64())
				}}
			}
			streamCompare(b, broker, streamRecords, count(time.Hour, 4), count(time.Minute, 4*60+59))
		})
	}
}

type streamEvent struct {
	Order, Customer, Region string
	Cents                   int64
}

// BenchmarkStreamSteps times the steps that keep values, at Synced. There are a thousand
// orders a second, each with its own key, and each is paid five seconds later. Both are
// about 100 bytes of JSON. The plain job decodes each record, and encodes and publishes it.
func BenchmarkStreamSteps(b *testing.B) {
	for _, orders := range []int{10_000, 900_000} {
		b.Run(fmt.Sprint(orders, "-orders"), func(b *testing.B) { streamSteps(b, orders) })
	}
}

func streamSteps(b *testing.B, orders int) {
	type events = *stream.Stream[streamEvent]
	broker, codec := openBroker(b, millrace.Synced), stream.JSON[streamEvent]()
	var topics [2]*millrace.Topic
	for side, name := range []string{"orders", "payments"} {
		topics[side] = kit.Must(broker.DeclareTopic(name, millrace.TopicConfig{Partitions: 4}))
		fill(topics[side], orders, func(i int) millrace.Message {
			e := streamEvent{fmt.Sprintf("order-%012d", i), fmt.Sprintf("customer-%012d", i%1000), "north-by-west", int64(i)}
			m := kit.Must(millrace.JSON(e))
			m.Key, m.Time = "order-"+strconv.Itoa(i), time.UnixMilli(int64(i+5000*side))
			return m
		})
	}
	step := func(outputs int, derive func(orders, payments events) events) streamStep {
		return streamStep{outputs, func(job *stream.Job, out *millrace.Topic) {
			derive(stream.From(job, topics[0], codec), stream.From(job, topics[1], codec)).To(out, codec)
		}}
	}
	run := func(name string, outputs int, derive func(orders, payments events) events) {
		b.Run(name, func(b *testing.B) {
			streamCompare(b, broker, 2*orders, step(2*orders, stream.Merge), step(outputs, derive))
		})
	}
	paid := func(o, p streamEvent) streamEvent { o.Cents = p.Cents; return o }
	for _, span := range []time.Duration{10 * time.Second, time.Hour} { // in an hour nothing expires
		within := stream.Within{Span: span}
		run(fmt.Sprint("Join-", span), orders, func(o, p events) events { return stream.Join(o, p, within, paid) })
		run(fmt.Sprint("LeftJoin-", span), orders, func(o, p events) events {
			return stream.LeftJoin(o, p, within, func(o, p streamEvent, _ bool) streamEvent { return paid(o, p) })
		})
		run(fmt.Sprint("Distinct-", span), orders, func(o, p events) events {
			return stream.Merge(o, p).Distinct(within, func(e streamEvent) string { return e.Order })
		})
	}
	sessions := func(s events) events {
		sum := func(a, b int64) int64 { return a + b }
		counts := stream.SessionsIn(s, stream.Session{Gap: 10 * time.Second}, stream.Int64(), func(n int64, _ streamEvent) int64 { return n + 1 }, sum)
		return stream.Map(counts, func(w stream.Windowed[int64]) streamEvent { return streamEvent{Order: w.Key, Cents: w.Value} })
	}
	run("Sessions-by-order", orders, func(o, p events) events { return sessions(stream.Merge(o, p)) })
	run("Sessions-by-customer", 1000, func(o, p events) events {
		return sessions(stream.Merge(o, p).KeyBy(func(e streamEvent) string { return e.Customer }))
	})
}
