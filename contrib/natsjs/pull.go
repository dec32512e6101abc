package natsjs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// puller takes messages from a pull consumer, with one request at a time.
//
// The client's own iterators will not do. They take a stored message that has a Status header
// and no body for a word from the server, and they ask for more than their caller has room for.
// Here a stored message is known by its reply subject, which a word from the server lacks.
type puller struct {
	*link
	subject string      // that takes requests
	limit   pullRequest // the largest

	sub      *nats.Subscription // nil before the first request
	arrived  chan *nats.Msg
	requests int
	reply    string      // of the last request
	owed     pullRequest // what the server may still send for it
	served   bool        // the server has sent a message for it
}

type pullRequest struct {
	Batch    int           `json:"batch"`
	MaxBytes int           `json:"max_bytes"`
	Expires  time.Duration `json:"expires"`
}

func newPuller(l *link, info *jetstream.ConsumerInfo, domain string) *puller {
	api, cfg := jetstream.DefaultAPIPrefix, info.Config
	if domain != "" {
		api = "$JS." + domain + ".API."
	}
	// A request must have room for the largest message, and keep to the consumer's limits.
	return &puller{link: l, subject: api + "CONSUMER.MSG.NEXT." + info.Stream + "." + info.Name, limit: pullRequest{
		Batch:    min(cmp.Or(cfg.MaxRequestBatch, 4096), 4096),
		MaxBytes: cmp.Or(cfg.MaxRequestMaxBytes, max(4<<20, 2*int(l.conn.MaxPayload()))),
		Expires:  min(cmp.Or(cfg.MaxRequestExpires, time.Hour), time.Second),
	}}
}

// take waits for a message, and returns up to max.
func (p *puller) take(ctx context.Context, max int) (msgs []*nats.Msg, err error) {
	for len(msgs) == 0 && err == nil {
		if !p.pending() {
			err = p.request(max)
		}
		if err == nil {
			msgs, err = p.receive(ctx, msgs)
		}
	}
	for err == nil && len(msgs) < max && len(p.arrived) > 0 && p.pending() {
		msgs, _ = p.receive(ctx, msgs) // the next request meets an error that persists
	}
	return msgs, err
}

// receive waits for the next thing from the server, and appends it if it is a message.
func (p *puller) receive(ctx context.Context, msgs []*nats.Msg) ([]*nats.Msg, error) {
	msg, err := p.next(ctx)
	switch {
	case err != nil:
		return msgs, err
	case msg.Reply == "":
		return msgs, p.status(msg)
	}
	p.owed.Batch, p.owed.MaxBytes, p.served = p.owed.Batch-1, p.owed.MaxBytes-msg.Size(), true
	return append(msgs, msg), nil
}

func (p *puller) pending() bool { return p.owed.Batch > 0 && p.owed.MaxBytes > 0 }

// next never fails while something has arrived.
func (p *puller) next(ctx context.Context) (*nats.Msg, error) {
	if len(p.arrived) > 0 {
		return <-p.arrived, nil
	}
	// The server says when a request expires, but a consumer that is gone may say nothing.
	patience := p.limit.Expires + 10*time.Second
	select {
	case msg := <-p.arrived:
		return msg, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-p.live.Done():
		return nil, p.explain(nats.ErrConnectionClosed)
	case <-time.After(patience):
		return nil, p.explain(fmt.Errorf("NATS has not answered for %v", patience))
	}
}

func (p *puller) request(max int) (err error) {
	if p.sub == nil {
		p.arrived = make(chan *nats.Msg, p.limit.Batch+16) // a request's messages, and some statuses
		if p.sub, err = p.conn.ChanSubscribe(p.conn.NewInbox()+".*", p.arrived); err != nil {
			return err
		}
	}
	// While messages flow, the destination may fill at any moment, and rest must not wait long.
	if p.owed = p.limit; p.served {
		p.owed.Expires /= 10
	}
	p.requests, p.served = p.requests+1, false
	p.owed.Batch, p.reply = min(p.owed.Batch, max), strings.TrimSuffix(p.sub.Subject, "*")+strconv.Itoa(p.requests)
	body, err := json.Marshal(p.owed)
	if err != nil {
		return err
	}
	return p.conn.PublishRequest(p.subject, p.reply, body)
}

// status ends the request that a word from the server is about, unless that has ended already.
func (p *puller) status(msg *nats.Msg) error {
	if msg.Subject != p.reply {
		return nil
	}
	p.owed = pullRequest{}
	switch code, words := msg.Header.Get("Status"), msg.Header.Get("Description"); {
	case code == "404", code == "408", words == "Batch Completed", words == "Leadership Change", words == "Message Size Exceeds MaxBytes" && p.served:
		return nil
	case code == "503":
		return errors.New("the NATS consumer is gone")
	default:
		return fmt.Errorf("NATS ended a pull with %s %s", code, words)
	}
}

// rest waits for the request to end, and returns the messages that were not taken. To
// unsubscribe would be quicker, but a message that finds no subscriber still counts as delivered.
func (p *puller) rest(ctx context.Context) (msgs []*nats.Msg, err error) {
	for p.pending() && err == nil {
		msgs, err = p.receive(ctx, msgs)
	}
	return msgs, err
}
