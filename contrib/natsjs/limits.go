package natsjs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// limits is the streams of a sink's subjects that have a MaxBytes. The server does not refuse a
// message that is over it alone. With DiscardOld it acks the message, and then removes it and all
// before it. With DiscardNew it says that the stream is full, for ever.
type limits struct {
	streams   []jetstream.StreamConfig
	next      time.Time // when to ask again
	forbidden bool
}

// refresh asks the server, at most once a second. A user may be allowed to publish and not to
// list streams, so a failure leaves the limits as they were.
func (l *limits) refresh(ctx context.Context, to *link, subject string) {
	if l.forbidden || time.Now().Before(l.next) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	defer context.AfterFunc(to.live, cancel)()
	var streams []jetstream.StreamConfig
	list := to.js.ListStreams(ctx, jetstream.WithStreamListSubject(subject))
	for info := range list.Info() {
		if info.Config.MaxBytes > 0 {
			streams = append(streams, info.Config)
		}
	}
	if list.Err() != nil {
		l.next, l.forbidden = time.Now().Add(time.Minute), errors.Is(to.conn.LastError(), nats.ErrPermissionViolation)
		return
	}
	l.streams, l.next = streams, time.Now().Add(time.Second)
}

// What a server counts for a stored message, besides its subject, headers and data.
const (
	fileOverhead   = 30
	headerOverhead = 4 // in a file
	memoryOverhead = 16
)

// check returns an error for a message that its stream could not keep even alone.
func (l *limits) check(msg *nats.Msg) error {
	for i := range l.streams {
		stream, size := &l.streams[i], msg.Size()
		switch {
		case stream.Storage == jetstream.MemoryStorage:
			size += memoryOverhead
		case len(msg.Header) > 0:
			size += fileOverhead + headerOverhead
		default:
			size += fileOverhead
		}
		if int64(size) > stream.MaxBytes && slices.ContainsFunc(stream.Subjects, func(filter string) bool { return matches(filter, msg.Subject) }) {
			return fmt.Errorf("the message takes %d bytes, and stream %q has a MaxBytes of %d", size, stream.Name, stream.MaxBytes)
		}
	}
	return nil
}

// matches reports whether a subject is among those of a filter, which may have wildcards.
func matches(filter, subject string) bool {
	want, got := strings.Split(filter, "."), strings.Split(subject, ".")
	if last := len(want) - 1; want[last] == ">" && len(got) > last {
		want, got = want[:last], got[:last]
	}
	return slices.EqualFunc(want, got, func(w, g string) bool { return w == "*" || w == g })
}
