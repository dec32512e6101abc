package natsjs_test

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/contrib/internal/bridgetest"
	"github.com/millrace/millrace/contrib/natsjs"
	"github.com/millrace/millrace/internal/connecttest"
	"github.com/millrace/millrace/internal/kit"
)

// through returns a source that reads through a new durable consumer.
func (f *far) through(cfg jetstream.ConsumerConfig) connect.Source {
	cfg.Durable = "edge"
	kit.Must(f.stream().CreateConsumer(f.t.Context(), cfg))
	return kit.Must(natsjs.NewSource(natsjs.SourceConfig{Server: f.address, Stream: "EVENTS", Consumer: "edge"}))
}

func onBothSources(t *testing.T, test func(*testing.T, *far, connect.Source)) {
	t.Run("position", func(t *testing.T) {
		f := start(t, jetstream.StreamConfig{MaxConsumers: 5}) // so that a leak shows
		test(t, f, f.source())
	})
	t.Run("consumer", func(t *testing.T) {
		f := start(t, jetstream.StreamConfig{})
		test(t, f, f.through(jetstream.ConsumerConfig{MaxDeliver: 1}))
	})
}

func TestFullDestination(t *testing.T) {
	onBothSources(t, func(t *testing.T, f *far, source connect.Source) {
		connecttest.FullDestination(t, source, func(msgs []millrace.Message) { kit.Check(f.sink("events.all").Send(t.Context(), msgs)) })
	})
}

func TestMadeAgain(t *testing.T) {
	f := start(t, jetstream.StreamConfig{})
	connecttest.MadeAgain(t, f.sink("events.all"), connecttest.Remakable{
		Delete: func() { kit.Check(f.js.DeleteStream(t.Context(), "EVENTS")) },
		Create: func() { kit.Must(f.js.CreateStream(t.Context(), f.config)) },
		Keys:   f.ids,
	})
}

// The server's clock is real, so this watches for the signal and not for a redelivery.
func TestMessagesInHandAreKeptAlive(t *testing.T) {
	f := start(t, jetstream.StreamConfig{})
	f.put("1")
	acks := kit.Must(f.js.Conn().SubscribeSync("$JS.ACK.>"))
	kit.Check(f.js.Conn().Flush())
	r := kit.Must(f.through(jetstream.ConsumerConfig{AckWait: 200 * time.Millisecond}).Open(t.Context(), nil))
	kit.Must(r.Read(t.Context(), 1))
	for range 3 {
		kit.WantEqual(t, string(kit.Must(acks.NextMsg(time.Minute)).Data), "+WPI")
	}
	kit.Check(r.Close())
}

func TestMessagesThatLookLikeAStatus(t *testing.T) {
	onBothSources(t, func(t *testing.T, f *far, source connect.Source) {
		codes := []string{"100", "404", "408", "409", "503", "shipped"}
		for _, code := range codes {
			kit.Must(f.js.PublishMsg(t.Context(), &nats.Msg{Subject: "events.a", Header: nats.Header{"Status": {code}}}))
		}
		var got []string
		for _, m := range bridgetest.Ingest(t, bridgetest.Memory(t), source, len(codes)) {
			got = append(got, m.Headers["Status"])
		}
		kit.WantBodies(t, got, codes...)
	})
}

func TestPullsThatEndAtTheirBytes(t *testing.T) {
	onBothSources(t, func(t *testing.T, f *far, source connect.Source) {
		for range 20 {
			kit.Must(f.js.Publish(t.Context(), "events.a", make([]byte, 900_000)))
		}
		kit.WantEqual(t, len(bridgetest.Ingest(t, bridgetest.Memory(t), source, 20)), 20)
	})
}

func TestStreamThatLimitsItsConsumers(t *testing.T) {
	f := start(t, jetstream.StreamConfig{ConsumerLimits: jetstream.StreamConsumerLimits{InactiveThreshold: 10 * time.Second, MaxAckPending: 1}})
	f.put("1", "2")
	kit.WantBodies(t, f.ids(), "1", "2")
}

func TestRetentionThatOvertakesTheSourceIsLogged(t *testing.T) {
	f, b := start(t, jetstream.StreamConfig{MaxMsgs: 2}), bridgetest.Memory(t)
	f.put("0", "1", "2")
	bridgetest.Ingest(t, b, f.source(), 2)
	kit.WantEqual(t, f.log.String(), "")
	f.put("3", "4", "5")
	kit.WantBodies(t, bridgetest.IDs(bridgetest.Ingest(t, b, f.source(), 4)), "1", "2", "4", "5")
	kit.WantEqual(t, f.log.Count("removed messages"), 1)
}

func TestOneIDOnTwoSubjects(t *testing.T) {
	f := start(t, jetstream.StreamConfig{})
	for _, subject := range []string{"events.a", "events.b", "events.a"} {
		kit.Check(f.sink(subject).Send(t.Context(), []millrace.Message{{ID: "1"}}))
	}
	kit.WantBodies(t, f.ids(), "1", "1")
}

// Bodies grow a byte at a time, and the first to be refused comes after one that fits exactly.
func TestMessageOverTheStreamsMaxBytes(t *testing.T) {
	for _, storage := range []jetstream.StorageType{jetstream.FileStorage, jetstream.MemoryStorage} {
		for _, key := range []string{"", "a header"} {
			f := start(t, jetstream.StreamConfig{Subjects: []string{"events.*.>"}, MaxBytes: 200, Storage: storage})
			sink := f.sink("events.a.b")
			var err error
			for n := 0; n < 200 && err == nil; n++ {
				err = sink.Send(t.Context(), []millrace.Message{{Key: key, Body: make([]byte, n)}})
			}
			refusal := outcomes(t, err)[0]
			kit.WantEqual(t, millrace.IsPermanent(refusal) && strings.Contains(refusal.Error(), "MaxBytes"), true)
			kit.WantEqual(t, f.stream().CachedInfo().State.Bytes, 200)
		}
	}
}

func TestUserWhoMayOnlyPublish(t *testing.T) {
	f := start(t, jetstream.StreamConfig{})
	f.stop()
	f.options.Username, f.options.Password, f.options.Users = "", "", []*server.User{
		{Username: "user", Password: "secret"},
		{Username: "device", Password: "secret", Permissions: &server.Permissions{Publish: &server.SubjectPermission{Allow: []string{"events.>"}}}},
	}
	f.boot()
	device := natsjs.Server{URL: f.address.URL, Options: []nats.Option{nats.UserInfo("device", "secret")}}
	sink := kit.Must(natsjs.NewSink(natsjs.SinkConfig{Server: device, Subject: "events.a"}))
	kit.Check(sink.Send(t.Context(), []millrace.Message{{ID: "1"}}))
	kit.Check(sink.Close())
	kit.WantBodies(t, f.ids(), "1")
}
