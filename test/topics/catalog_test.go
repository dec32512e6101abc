package topics

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

func names[T interface{ Name() string }](all []T, err error) (names []string) {
	for _, v := range kit.Must(all, err) {
		names = append(names, v.Name())
	}
	return names
}

func TestNames(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		good := []string{"orders", "Orders", "../orders", "a/b", "NUL", " ", "\x00", "заказы", strings.Repeat("n", 255)}
		for _, name := range good {
			kit.Check(kit.Must(r.DeclareTopic(name, millrace.TopicConfig{})).Publish(r.ctx, kit.Messages(name)...))
			kit.Must(r.DeclareGroup(name, millrace.GroupConfig{Topics: []string{name}}))
		}
		for _, name := range []string{"", "\xff", strings.Repeat("n", 256)} {
			kit.WantErr(t, errorOf(r.DeclareTopic(name, millrace.TopicConfig{})), millrace.ErrInvalid)
			kit.WantErr(t, errorOf(r.DeclareGroup(name, millrace.GroupConfig{Topics: good})), millrace.ErrInvalid)
			kit.WantErr(t, errorOf(r.Topic(name)), millrace.ErrNotFound)
			kit.WantErr(t, errorOf(r.Group(name)), millrace.ErrNotFound)
		}
		slices.Sort(good)
		r.acrossRestarts(func() {
			kit.WantBodies(t, names(r.Topics()), good...)
			kit.WantBodies(t, names(r.Groups()), good...)
			for _, name := range good {
				kit.WantBodies(t, kit.Read(t, kit.Must(r.Topic(name)), millrace.ReadOptions{}), name)
			}
		})
	})
}

func TestConfigurationReadsBackAndIsReplacedWhole(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		topic := millrace.TopicConfig{
			Partitions: 3, Compact: true, TombstoneAge: 1, IndexKeys: true, Compression: millrace.Gzip, DedupWindow: 2,
			Durability: millrace.Written, Retention: millrace.Retention{MaxAge: 3, MaxBytes: 4, KeepUnread: true, DropRead: true},
		}
		group := func() millrace.GroupConfig {
			return millrace.GroupConfig{
				Topics: []string{"t"}, From: millrace.AtPositions(at(2, 0)), Retry: everySecond(4), DeadLetter: r.topic(),
				Filter: millrace.Filter{Pattern: "a.*", Headers: manyHeaders(2)},
			}
		}
		kit.WantEqual(t, r.declare(topic), r.topic())
		given := group()
		r.declareGroup(given)
		r.acrossRestarts(func() {
			given.Topics[0], given.Filter.Headers["0"] = "changed", "changed"
			kit.WantEqual(t, kit.Must(r.topic().Config()), topic)
			if given = kit.Must(r.group().Config()); !reflect.DeepEqual(given, group()) {
				t.Errorf("got %+v, want %+v", given, group())
			}
		})
		kit.WantEqual(t, kit.Must(r.declare(millrace.TopicConfig{Compact: true}).Config()), millrace.TopicConfig{Partitions: 3, Compact: true})
	})
}

func TestDeclareRefusals(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		r.declare(millrace.TopicConfig{Partitions: 2})
		for _, cfg := range []millrace.TopicConfig{{Partitions: 1}, {Partitions: 3}, {Compact: true}} {
			kit.WantErr(t, errorOf(r.DeclareTopic("t", cfg)), millrace.ErrConflict)
		}
		for _, cfg := range []millrace.TopicConfig{
			{Partitions: -1}, {Partitions: 10_001}, {Compression: 9}, {Durability: 9}, {DedupWindow: -1}, {TombstoneAge: -1},
			retain(1, millrace.Retention{MaxAge: -1}), retain(1, millrace.Retention{MaxBytes: -1}),
		} {
			kit.WantErr(t, errorOf(r.DeclareTopic("new", cfg)), millrace.ErrInvalid)
		}
		topics := []string{"t"}
		foreign := kit.Must(kit.Open(t, "", &millrace.Options{InMemory: true}).DeclareTopic("t", millrace.TopicConfig{}))
		for _, cfg := range []millrace.GroupConfig{
			{}, {Topics: topics, From: millrace.AtOffset(-1)}, {Topics: topics, From: millrace.AtPositions(at(2, 0))},
			{Topics: topics, DeadLetter: foreign}, {Topics: topics, Retry: millrace.RetryPolicy{MinBackoff: 2, MaxBackoff: 1}},
		} {
			kit.WantErr(t, errorOf(r.DeclareGroup("new", cfg)), millrace.ErrInvalid)
		}
		kit.WantErr(t, errorOf(r.DeclareGroup("new", millrace.GroupConfig{Topics: []string{"t", "missing"}})), millrace.ErrNotFound)
		kit.WantBodies(t, append(names(r.Topics()), names(r.Groups())...), "t")
	})
}

func TestDeleteNamesWhatDependsOnATopic(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		g := r.withGroup(1)
		m := r.join()
		kit.WantErr(t, g.Delete(), millrace.ErrConflict)
		kit.Check(m.Close())
		kit.Check(g.Delete())
		for _, depend := range []func() interface{ Delete() error }{
			func() interface{ Delete() error } {
				return kit.Must(r.DeclareGroup("needy", millrace.GroupConfig{Topics: []string{"t"}}))
			},
			func() interface{ Delete() error } {
				return kit.Must(r.DeclareQueue("needy", millrace.QueueConfig{Source: millrace.Source{Topic: "t"}}))
			},
			func() interface{ Delete() error } {
				return kit.Must(r.DeclareQueue("needy", millrace.QueueConfig{DeadLetter: r.topic()}))
			},
			func() interface{ Delete() error } {
				return kit.Must(r.DeclareExchange("needy", millrace.ExchangeConfig{Alternate: r.topic()}))
			},
		} {
			needy, err := depend(), r.topic().Delete()
			if kit.WantErr(t, err, millrace.ErrConflict); !strings.Contains(err.Error(), "needy") {
				t.Errorf("%q does not name the cause", err)
			}
			kit.Check(needy.Delete())
		}
		kit.Check(r.topic().Delete())
	})
}

// everyCall returns the result of each method of a topic and a group.
func everyCall(r *rig, topic *millrace.Topic, g *millrace.ConsumerGroup) []error {
	m := keyed("k", "")
	errs := []error{
		topic.Publish(r.ctx, m), errorOf(topic.Append(r.ctx, m)), errorOf(topic.AppendTo(r.ctx, 0, m)), topic.AddPartitions(r.ctx, 1),
		topic.Compact(r.ctx), topic.Cancel(r.ctx, "id"), errorOf(topic.Config()), errorOf(topic.Info()), topic.Delete(),
		millrace.NewProducer(topic, millrace.ProducerConfig{}).Send(r.ctx, m),
		errorOf(g.Join()), g.Seek(r.ctx, millrace.Oldest()), errorOf(g.Lag()), errorOf(g.Config()), errorOf(g.Dead()), g.Delete(),
		g.Consume(r.ctx, millrace.HandleRecordJSON(accept), millrace.ConsumeOptions{}),
	}
	for _, err := range topic.Read(r.ctx, millrace.ReadOptions{}) {
		errs = append(errs, err)
	}
	return errs
}

func TestADeletedNameStartsAfreshAndOldHandlesFail(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		cfg := millrace.TopicConfig{Compact: true, IndexKeys: true, DedupWindow: time.Hour}
		topic, g := r.declare(cfg), r.declareGroup(millrace.GroupConfig{})
		r.publish(millrace.Message{Key: "k", ID: "i"}, millrace.Message{Key: "k", DeliverAt: r.Now().Add(time.Minute)})
		kit.Check(g.Seek(r.ctx, millrace.Newest()))
		kit.Check(g.Delete())
		kit.Check(topic.Delete())
		r.declare(cfg)
		r.declareGroup(millrace.GroupConfig{})
		for _, err := range everyCall(r, topic, g) {
			kit.WantErr(t, err, millrace.ErrNotFound)
		}
		r.publish(millrace.Message{Key: "k", ID: "i", Body: []byte("new")})
		r.pass(time.Hour)
		r.acrossRestarts(func() {
			r.wantRead(millrace.ReadOptions{Key: "k"}, "new")
			r.wantLag(1)
		})
	})
}

func TestAGroupForgetsItsOffsetsInADeletedTopic(t *testing.T) {
	everywhere(t, func(_ *testing.T, r *rig) {
		g := r.withGroup(1)
		r.put(0, "a", "b")
		kit.Check(g.Seek(r.ctx, millrace.Newest()))
		kit.Must(r.DeclareTopic("u", millrace.TopicConfig{}))
		r.declareGroup(millrace.GroupConfig{Topics: []string{"u"}})
		r.reopen()
		kit.Check(r.topic().Delete())
		r.acrossRestarts(func() { r.wantLag(0) })
		r.withGroup(1)
		r.put(0, "new")
		r.acrossRestarts(func() { r.wantLag(1) })
	})
}

func TestDeleteEndsAFollower(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		topic := r.declare(millrace.TopicConfig{})
		result := make(chan error)
		go func() { result <- r.readError(millrace.ReadOptions{Follow: true}) }()
		r.pass(0)
		kit.Check(topic.Delete())
		kit.WantErr(t, <-result, millrace.ErrNotFound)
	})
}

func TestDeleteFreesTheDisk(t *testing.T) {
	r := onDisk(t, small, millrace.Options{})
	r.declare(millrace.TopicConfig{Partitions: 3})
	r.publish(noise(1000, 1000)...)
	r.reopen()
	if r.segmentBytes() < 900_000 {
		t.Fatalf("only %d bytes were stored", r.segmentBytes())
	}
	kit.Check(r.topic().Delete())
	kit.Eventually(r.t, "the files go", func() bool { return r.segmentBytes() == 0 })
}
