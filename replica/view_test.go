package replica_test

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace"
	. "github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/replica"
)

// reads are the methods that a view allows. It must refuse every other, also one that is added later.
var reads = strings.Fields(`Backup Browse BrowseFrom Config Done Draining Err Exchange Exchanges Get Group Groups Info Lag Last Lookup
	Name Queue Queues Read Routes Scan Scheduled Stats Sync Table Tables Topic Topics Update Watch WatchDisk`)

func TestAViewReadsAndChangesNothing(t *testing.T) {
	ctx, b := t.Context(), Open(t, t.TempDir(), nil)
	q, table := Must(b.DeclareQueue("q", millrace.QueueConfig{})), Must(b.DeclareTable("rows"))
	Must(b.DeclareTopic("t", millrace.TopicConfig{}))
	Must(b.DeclareGroup("g", millrace.GroupConfig{Topics: []string{"t"}}))
	Must(b.DeclareExchange("e", millrace.ExchangeConfig{}))
	Check(b.Update(ctx, func(tx *millrace.Tx) error {
		return errors.Join(tx.Publish(q, Messages("kept")...), tx.Put(table, "key", []byte("value")))
	}))
	before, _ := replica.Sequence(b)
	refused := func(what string, err error) {
		t.Helper()
		if !errors.Is(err, millrace.ErrInvalid) || !strings.Contains(err.Error(), "view") {
			t.Errorf("%s: got %v, want a view's refusal", what, err)
		}
	}

	view := replica.View(b)
	seen, rows := Must(view.Queue("q")), Must(view.Table("rows"))
	for _, of := range []reflect.Value{
		reflect.ValueOf(view), reflect.ValueOf(seen), reflect.ValueOf(rows),
		reflect.ValueOf(Must(view.Topic("t"))), reflect.ValueOf(Must(view.Group("g"))), reflect.ValueOf(Must(view.Exchange("e"))),
	} {
		for m, call := range of.Methods() {
			if !slices.Contains(reads, m.Name) {
				results := call.Call(zeroArguments(ctx, call.Type()))
				err, _ := reflect.TypeAssert[error](results[len(results)-1])
				refused(of.Type().String()+"."+m.Name, err)
			}
		}
	}
	_, err := millrace.Request(ctx, seen, millrace.Message{})
	refused("Request", err)
	refused("Send", millrace.NewProducer(seen, millrace.ProducerConfig{}).Send(ctx, millrace.Message{}))
	refused("SetNote", replica.SetNote(ctx, view, "name", nil))
	refused("Put", view.Update(ctx, func(tx *millrace.Tx) error { return tx.Put(rows, "key", nil) }))
	refused("Tx.Publish", view.Update(ctx, func(tx *millrace.Tx) error { return tx.Publish(q, millrace.Message{}) }))
	after, _ := replica.Sequence(b)
	WantEqual(t, after, before)

	Check(view.Update(ctx, func(tx *millrace.Tx) error {
		WantEqual(t, string(Must(tx.Get(rows, "key"))), "value")
		return nil
	}))
	Check(Must(q.Receive(ctx)).Reject(nil))
	WantEqual(t, Must(Must(seen.Dead()).Stats()).Ready, 1)
}

func zeroArguments(ctx context.Context, method reflect.Type) (args []reflect.Value) {
	for in := range method.Ins() {
		if args = append(args, reflect.Zero(in)); in == reflect.TypeFor[context.Context]() {
			args[len(args)-1] = reflect.ValueOf(ctx)
		}
	}
	if method.IsVariadic() {
		return args[:len(args)-1]
	}
	return args
}
