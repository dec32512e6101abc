package sql_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/connect/sqldb"
	"github.com/millrace/millrace/internal/connecttest"
	"github.com/millrace/millrace/internal/kit"
)

func keyAndBody(m millrace.Message) ([]any, error) { return []any{m.Key, string(m.Body)}, nil }

func newSink(d database) sqldb.Sink {
	d.exec("CREATE TABLE t (id " + d.serial + ", k text UNIQUE, v text CHECK (v != 'checked'))")
	return sqldb.Sink{Table: d.table, Columns: []string{"k", "v"}, Row: keyAndBody, Unique: []string{"k"}}
}

func backlog(q *millrace.Queue) int64 {
	s := kit.Must(q.Stats())
	return s.Ready + s.Delayed + s.InFlight
}

// forward sends msgs through the runner, and returns the keys of the dead letters.
func forward(t *testing.T, sink sqldb.Sink, msgs ...millrace.Message) []string {
	t.Helper()
	_, q := inMemory(t)
	kit.Check(q.Publish(t.Context(), msgs...))
	stop := start(t, func(ctx context.Context) error {
		return connect.ForwardQueue(ctx, q, sink, connect.Options{Logger: quiet})
	})
	kit.Eventually(t, "the queue is empty", func() bool { return backlog(q) == 0 })
	kit.Check(stop())
	dead := kit.Must(q.Dead())
	return keys(receive(t, dead, int(backlog(dead))))
}

func TestSinkDeadLettersRefusedRows(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		sink := newSink(d)
		sink.Unique, sink.Row = nil, func(m millrace.Message) ([]any, error) {
			switch m.Key {
			case "100":
				return nil, errors.New("it makes no row")
			case "200":
				return []any{m.Key, "checked"}, nil
			case "300":
				return []any{"0", "repeats a key"}, nil
			case "400":
				return []any{m.Key, make(chan int)}, nil
			}
			return keyAndBody(m)
		}
		kit.WantBodies(t, forward(t, sink, numbered(0, 600)...), "100", "200", "300", "400")
		want := keys(numbered(0, 600))
		for i := 400; i > 0; i -= 100 {
			want = append(want[:i], want[i+1:]...)
		}
		kit.WantBodies(t, d.column("SELECT k FROM t ORDER BY id"), want...)
	})
}

func TestSinkDeadLettersMalformedValues(t *testing.T) {
	simple := func(t *testing.T) database { return postgresIn(t, pgx.QueryExecModeSimpleProtocol) }
	for _, tc := range []struct {
		name, column, value string
		open                func(*testing.T) database
	}{
		{"malformed JSON", "text CHECK (json_type(v) = 'object')", "{", sqlite},
		{"nested too deeply", "jsonb", strings.Repeat("[", 200_000), postgres},
		{"NUL", "text", "a\x00b", postgres},
		{"NUL in the simple protocol", "text", "a\x00b", simple},
	} {
		t.Run(tc.name, func(t *testing.T) {
			d, msgs := tc.open(t), numbered(0, 3)
			d.exec("CREATE TABLE t (k text, v " + tc.column + ")")
			msgs[0].Body, msgs[1].Body, msgs[2].Body = []byte("{}"), []byte(tc.value), []byte("{}")
			kit.WantBodies(t, forward(t, sqldb.Sink{Table: d.table, Columns: []string{"k", "v"}, Row: keyAndBody}, msgs...), "1")
			kit.WantBodies(t, d.column("SELECT k FROM t ORDER BY k"), "0", "2")
		})
	}
}

func TestMadeAgain(t *testing.T) {
	madeAgain := func(t *testing.T, d database, drop, create string) {
		d.exec(create)
		connecttest.MadeAgain(t, sqldb.Sink{Table: d.table, Columns: []string{"k", "v"}, Row: keyAndBody}, connecttest.Remakable{
			Delete: func() { d.exec(drop) }, Create: func() { d.exec(create) },
			Keys: func() []string { return d.column("SELECT k FROM t") },
		})
	}
	onBoth(t, func(t *testing.T, d database) { madeAgain(t, d, "DROP TABLE t", "CREATE TABLE t (k text, v text)") })
	t.Run("partition", func(t *testing.T) {
		d := postgres(t)
		d.exec("CREATE TABLE t (k text, v text) PARTITION BY RANGE (k)")
		madeAgain(t, d, "DROP TABLE part", "CREATE TABLE part PARTITION OF t FOR VALUES FROM (MINVALUE) TO (MAXVALUE)")
	})
}

func TestSinkRefusesHook(t *testing.T) {
	d := sqlite(t)
	sink := newSink(d)
	d.exec("CREATE TRIGGER picky BEFORE INSERT ON t WHEN new.k = '1' BEGIN SELECT RAISE(ABORT, 'not that one'); END")
	sink.Refuses = func(err error) bool { return strings.Contains(err.Error(), "not that one") }
	kit.WantBodies(t, forward(t, sink, numbered(0, 3)...), "1")
}

func TestSinkKeepsTheFirstOrTheLastOfAKey(t *testing.T) {
	for update, want := range map[bool][]string{false: {"0", "1", "2"}, true: {"18", "19", "17"}} {
		onBoth(t, func(t *testing.T, d database) {
			sink, msgs := newSink(d), numbered(0, 20)
			for i := range msgs {
				msgs[i].Key = strconv.Itoa(i % 3)
			}
			sink.Update = update
			kit.Check(sink.Send(t.Context(), msgs))
			kit.WantBodies(t, d.column("SELECT v FROM t ORDER BY k"), want...)
		})
	}
}

func TestSinkThroughAnOutageAndARestart(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		dir, sink, want := t.TempDir(), newSink(d), numbered(0, 600)
		var f failures
		for run := range 2 {
			b := kit.Open(t, dir, nil)
			q := kit.Must(b.DeclareQueue("q", millrace.QueueConfig{Retry: millrace.RetryPolicy{MaxAttempts: 1}}))
			stop := start(t, func(ctx context.Context) error { return connect.ForwardQueue(ctx, q, sink, f.options(5)) })
			if run == 0 {
				kit.Check(q.Publish(t.Context(), want[:300]...))
				kit.Eventually(t, "the sink has begun", func() bool { return backlog(q) < 290 })
				restore := d.cut()
				kit.Check(q.Publish(t.Context(), want[300:]...))
				restore()
				f.outage(t, d, func() { kit.Check(stop()) })
				d.exec("ALTER TABLE t RENAME TO away") // a missing table is an outage too
			} else {
				before := f.Load()
				kit.Eventually(t, "the sink has retried", func() bool { return f.Load() > before+2 })
				d.exec("ALTER TABLE away RENAME TO t")
				kit.Eventually(t, "the queue is empty", func() bool { return backlog(q) == 0 })
			}
			kit.Check(errors.Join(stop(), b.Close()))
		}
		kit.WantBodies(t, d.column("SELECT k FROM t ORDER BY id"), keys(want)...)
	})
}

func TestSinkIsExactlyOnceThroughCrashes(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		sink, want := newSink(d), numbered(0, 240)
		var sent int
		sink.Row = func(m millrace.Message) ([]any, error) {
			sent++
			return keyAndBody(m)
		}
		crashes(t, func(b *millrace.Broker) func(context.Context) error {
			q := kit.Must(b.DeclareQueue("q", millrace.QueueConfig{Retry: millrace.RetryPolicy{MaxAttempts: -1}}))
			if kit.Must(q.Info()).Published == 0 {
				kit.Check(q.Publish(t.Context(), want...))
			}
			if backlog(q) == 0 {
				return nil
			}
			var batches int
			return func(ctx context.Context) error {
				return connect.ForwardQueue(ctx, q, connect.SinkFunc(func(ctx context.Context, msgs []millrace.Message) error {
					if batches++; batches%2 == 0 { // so that power loss does not take every ack
						_ = b.Sync(ctx) // it may meet the dead disk
					}
					return sink.Send(ctx, msgs)
				}), connect.Options{MaxCount: 3, Logger: quiet})
			}
		})
		kit.WantBodies(t, d.column("SELECT k FROM t ORDER BY id"), keys(want)...)
		if sent == len(want) {
			t.Fatal("no crash repeated a message")
		}
	})
}

func TestNamesStayNames(t *testing.T) {
	const name, quoted = `x"; DROP TABLE bystander; -- $1 ? %s 'é'`, `"x""; DROP TABLE bystander; -- $1 ? %s 'é'"`
	onBoth(t, func(t *testing.T, d database) {
		d.exec("CREATE TABLE bystander (n int)")
		d.exec(`CREATE TABLE ` + quoted + ` ("select" ` + d.serial + `, ` + quoted + ` text UNIQUE, "a.b" text)`)
		table := d.table
		if table.Name, table.Schema = name, "main"; table.Dialect == sqldb.PostgreSQL {
			table.Schema = d.column("SELECT current_schema()")[0]
		}
		sink := sqldb.Sink{Table: table, Columns: []string{name, "a.b"}, Row: keyAndBody, Unique: []string{name}, Update: true}
		kit.Check(sink.Send(t.Context(), []millrace.Message{{Key: name, Body: []byte("v")}}))
		_, q := ingest(t, sqldb.Follower{Table: table, ID: "select", Key: name, Columns: []string{"a.b"}})
		got := receive(t, q, 1)[0]
		kit.WantEqual(t, got.Key+string(got.Body), name+`{"a.b":"v"}`)

		r := kit.Must(sqldb.Follower{Table: table, ID: "select", Columns: []string{"misspelt"}}.Open(t.Context(), nil))
		if _, err := r.Read(t.Context(), 1); err == nil || !strings.Contains(err.Error(), "misspelt") {
			t.Errorf("an unknown column gave %v", err)
		}

		d.table = table
		d.table.Name += "2"
		s := outbox(t, d)
		s.commit(millrace.Message{Key: name})
		_, q = ingest(t, s)
		kit.WantBodies(t, keys(receive(t, q, 1)), name)
		kit.WantBodies(t, d.column("SELECT count(*) FROM bystander"), "0")
	})
}

func TestBadConfigurations(t *testing.T) {
	good := newSink(sqlite(t))
	for _, spoil := range []func(*sqldb.Sink){
		func(s *sqldb.Sink) { s.DB = nil },
		func(s *sqldb.Sink) { s.Dialect = 0 },
		func(s *sqldb.Sink) { s.Name = "t\x00" },
		func(s *sqldb.Sink) { s.Row = nil },
		func(s *sqldb.Sink) { s.Columns = []string{"k"} },
		func(s *sqldb.Sink) { s.Unique = []string{"other"} },
		func(s *sqldb.Sink) { s.Unique, s.Update = nil, true },
	} {
		sink := good
		spoil(&sink)
		kit.WantErr(t, sink.Send(t.Context(), numbered(0, 1)), millrace.ErrInvalid)
	}
	for _, s := range []connect.Source{sqldb.Follower{}, sqldb.Outbox{}, sqldb.Follower{Table: good.Table}, sqldb.Outbox{Table: good.Table}} {
		_, err := s.Open(t.Context(), []byte("someone else's position"))
		kit.WantErr(t, err, millrace.ErrInvalid)
	}
}
