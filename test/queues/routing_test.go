package queues_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

func vectors[T any](t *testing.T, file string) (all []T) {
	for line := range bytes.Lines(kit.Must(os.ReadFile("../../testdata/" + file))) {
		var v T
		kit.Check(json.Unmarshal(line, &v))
		all = append(all, v)
	}
	if len(all) == 0 {
		t.Fatalf("%s is empty", file)
	}
	return all
}

// reached publishes m, and returns a queue's name for each copy that it got.
func reached(t *testing.T, b *millrace.Broker, e *millrace.Exchange, m message) (names []string) {
	t.Helper()
	err := e.Publish(t.Context(), m)
	for _, q := range kit.Must(b.Queues()) {
		names = append(names, slices.Repeat([]string{q.Name()}, len(kit.Drain(q)))...)
	}
	if len(names) == 0 {
		kit.WantErr(t, err, millrace.ErrUnroutable)
	} else {
		kit.WantErr(t, err, nil)
	}
	return names
}

func TestMatchingVectors(t *testing.T) {
	type vector struct {
		Pattern, Key, Mode string
		Binding, Headers   map[string]string
		Match              bool
	}
	for _, kind := range []string{"topic", "headers"} {
		kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
			e, q := exchange(b, "e", kinds[kind]), declare(b, "q", config{})
			for _, v := range vectors[vector](t, kind+"_routing.jsonl") {
				kit.Check(e.SetBindings(q, millrace.Binding{Key: v.Pattern, Headers: v.Binding, MatchAny: v.Mode == "any"}))
				if got := reached(t, b, e, message{RoutingKey: v.Key, Headers: v.Headers}); (len(got) == 1) != v.Match {
					t.Errorf("%+v reached %q", v, got)
				}
			}
		})
	}
}

type topology struct {
	Name      string
	Queues    []string
	Exchanges []struct{ Name, Kind, Alternate string }
	Bindings  []struct {
		Source, Destination, Key, Mode string
		Type                           string `json:"destination_type"`
		Headers                        map[string]string
	}
	Publishes []struct {
		Exchange, Key string
		Headers       map[string]string
		Queues        []string
	}
}

func (g *topology) build(t *testing.T, b *millrace.Broker) {
	for _, name := range g.Queues {
		declare(b, name, config{})
	}
	for _, e := range g.Exchanges {
		exchange(b, e.Name, kinds[e.Kind])
	}
	for _, e := range g.Exchanges {
		if alternate, err := b.Exchange(e.Alternate); e.Alternate != "" && !errors.Is(err, millrace.ErrNotFound) {
			kit.Must(b.DeclareExchange(e.Name, millrace.ExchangeConfig{Kind: kinds[e.Kind], Alternate: alternate}))
		}
	}
	for _, v := range g.Bindings {
		var to millrace.Destination
		if v.Type == "queue" {
			to = kit.Must(b.Queue(v.Destination))
		} else {
			to = kit.Must(b.Exchange(v.Destination))
		}
		kit.WantErr(t, kit.Must(b.Exchange(v.Source)).Bind(to, millrace.Binding{Key: v.Key, Headers: v.Headers, MatchAny: v.Mode == "any"}), nil)
	}
}

func TestGraphVectors(t *testing.T) {
	for i, g := range vectors[topology](t, "graph_routing.jsonl") {
		t.Run(g.Name, func(t *testing.T) {
			m := newMachine(t)
			g.build(t, m.Broker)
			for _, restart := range []func(){func() {}, []func(){m.Reopen, m.crash}[i%2]} {
				restart()
				for _, p := range g.Publishes {
					kit.WantBodies(t, reached(t, m.Broker, kit.Must(m.Exchange(p.Exchange)), message{RoutingKey: p.Key, Headers: p.Headers}), p.Queues...)
				}
			}
		})
	}
}

func TestBindingsChangeDurably(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		e := exchange(m.Broker, "e", millrace.DirectExchange)
		p, q, gone := declare(m.Broker, "p", config{}), declare(m.Broker, "q", config{}), declare(m.Broker, "gone", config{})
		for _, key := range []string{"a", "a", "b"} {
			for _, to := range []*millrace.Queue{p, q, gone} {
				kit.Check(e.Bind(to, millrace.Binding{Key: key}))
			}
		}
		kit.Check(e.Unbind(p, millrace.Binding{Key: "a"}))
		kit.Check(e.Unbind(p, millrace.Binding{Key: "never bound"}))
		kit.Check(e.SetBindings(q, millrace.Binding{Key: "b"}, millrace.Binding{Key: "c"}))
		kit.WantErr(t, e.SetBindings(q, millrace.Binding{Key: "a"}, millrace.Binding{Key: strings.Repeat("x", 5000)}), millrace.ErrInvalid)
		kit.Check(gone.Delete())
		declare(m.Broker, "gone", config{})
		restart()
		e = exchange(m.Broker, "e", millrace.DirectExchange)
		for key, want := range map[string][]string{"a": nil, "b": {"p", "q"}, "c": {"q"}} {
			kit.WantBodies(t, reached(t, m.Broker, e, message{RoutingKey: key}), want...)
		}
		kit.Check(e.SetBindings(m.queue("q")))
		routes := kit.Must(e.Routes())
		if len(routes) != 1 || routes[0].To != m.queue("p") || routes[0].Key != "b" {
			t.Fatalf("Routes = %+v", routes)
		}
	})
}

func TestDefaultExchange(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		e, q := kit.Must(b.Exchange("")), declare(b, "q", config{})
		kit.WantBodies(t, reached(t, b, e, message{RoutingKey: "q"}), "q")
		kit.WantBodies(t, reached(t, b, e, message{RoutingKey: "Q"}))
		kit.WantErr(t, e.Bind(q, millrace.Binding{Key: "k"}), millrace.ErrInvalid)
		kit.WantErr(t, e.Delete(), millrace.ErrInvalid)
		kit.WantEqual(t, len(kit.Must(b.Exchanges())), 0)
	})
}

func TestUnroutable(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		e, q, rest := exchange(b, "e", millrace.DirectExchange), declare(b, "q", config{}), kit.Must(b.DeclareTopic("rest", millrace.TopicConfig{}))
		kit.Check(e.Bind(q, millrace.Binding{Key: "known"}))
		batch := []message{{RoutingKey: "known", Body: []byte("a")}, {RoutingKey: "strange", Body: []byte("b")}}
		err := e.Publish(t.Context(), batch...)
		kit.WantErr(t, err, millrace.ErrUnroutable)
		wantText(t, err.Error(), "strange")
		wantEmpty(t, q)

		kit.Must(b.DeclareExchange("e", millrace.ExchangeConfig{DropUnroutable: true}))
		send(t, e, batch...)
		kit.WantBodies(t, kit.Drain(q), "a")
		kit.WantEqual(t, kit.Must(e.Info()).Dropped, 1)

		kit.Must(b.DeclareExchange("e", millrace.ExchangeConfig{Alternate: rest}))
		send(t, e, batch...)
		kit.WantBodies(t, kit.Drain(q), "a")
		kit.WantBodies(t, kit.Read(t, rest, millrace.ReadOptions{}), "b")
		kit.WantErr(t, rest.Delete(), millrace.ErrConflict)
	})
}

func TestHeadersThatStartWithXMatchLikeAnyOther(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		e := exchange(b, "e", millrace.HeadersExchange)
		headers := map[string]string{"x-tenant": "a"}
		kit.Check(e.Bind(declare(b, "q", config{}), millrace.Binding{Headers: headers}))
		headers["x-tenant"] = "b" // the binding has its own copy
		kit.WantBodies(t, reached(t, b, e, message{Headers: headers}))
		kit.WantBodies(t, reached(t, b, e, message{Headers: map[string]string{"x-tenant": "a"}}), "q")
	})
}

func TestScheduledMessagesAreRoutedAtOnce(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		early, late, topic := declare(b, "early", config{}), declare(b, "late", config{}), kit.Must(b.DeclareTopic("t", millrace.TopicConfig{}))
		e, due := exchange(b, "e", millrace.FanoutExchange, early, topic), time.Now().Add(time.Hour)
		send(t, e, message{Body: []byte("a"), DeliverAt: due}, message{ID: "b", DeliverAt: due})
		kit.Check(e.Cancel(t.Context(), "b"))
		kit.Check(errors.Join(e.SetBindings(early), e.Bind(late, millrace.Binding{})))
		kit.WantBodies(t, kit.Read(t, topic, millrace.ReadOptions{}))
		pass(time.Hour)
		kit.WantBodies(t, kit.Drain(early), "a")
		kit.WantBodies(t, kit.Read(t, topic, millrace.ReadOptions{}), "a")
		wantEmpty(t, late)
	})
}

// An exponential matcher would not finish this in the life of the test.
func TestAPatternOfManyHashes(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		e := exchange(b, "e", millrace.TopicExchange)
		kit.Check(e.Bind(declare(b, "q", config{}), millrace.Binding{Key: strings.Repeat("#.a.", 200) + "z"}))
		kit.WantBodies(t, reached(t, b, e, message{RoutingKey: strings.Repeat("a.", 1000) + "y"}))
		kit.WantBodies(t, reached(t, b, e, message{RoutingKey: strings.Repeat("a.", 1000) + "z"}), "q")
	})
}

func TestALongRingOfExchanges(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		first := exchange(b, "first", millrace.FanoutExchange, q)
		last := first
		for i := range 2000 {
			last = exchange(b, fmt.Sprint(i), millrace.FanoutExchange, last, q)
		}
		kit.Check(first.Bind(last, millrace.Binding{}))
		kit.WantBodies(t, reached(t, b, first, message{}), "q")
	})
}
