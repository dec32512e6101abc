// Package sql_test runs package sqldb against real SQLite and PostgreSQL. It is a module of
// its own, so that the library does not depend on their drivers.
package sql_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "github.com/mattn/go-sqlite3"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/connect/sqldb"
	"github.com/millrace/millrace/internal/kit"
)

const poll = 2 * time.Millisecond

var quiet = slog.New(slog.DiscardHandler)

// database is an empty database or schema of a test's own.
type database struct {
	*sql.DB             // the test's connection, which no outage touches
	table   sqldb.Table // "t", over the connector's connection
	serial  string      // the type of an ID column

	// cut makes the database unusable for the connector, until restore is called.
	cut func() (restore func())
}

func (d database) exec(statement string) { kit.Must(d.Exec(statement)) }

// column returns the first column of a query's rows.
func (d database) column(query string) (values []string) {
	rows := kit.Must(d.Query(query))
	for rows.Next() {
		values = append(values, "")
		kit.Check(rows.Scan(&values[len(values)-1]))
	}
	kit.Check(rows.Err())
	return values
}

func onBoth(t *testing.T, test func(*testing.T, database)) {
	t.Run("SQLite", func(t *testing.T) { test(t, sqlite(t)) })
	t.Run("PostgreSQL", func(t *testing.T) { test(t, postgres(t)) })
}

func closing(t *testing.T, db *sql.DB) *sql.DB {
	t.Cleanup(func() { kit.Check(db.Close()) })
	return db
}

// sqlite has no server to stop, so its outage is another connection that locks the file.
func sqlite(t *testing.T) database {
	name := filepath.Join(t.TempDir(), "test.db")
	db := closing(t, kit.Must(sql.Open("sqlite3", name+"?_sync=0&_busy_timeout=20000&_txlock=exclusive")))
	far := closing(t, kit.Must(sql.Open("sqlite3", name+"?_sync=0&_busy_timeout=1")))
	return database{db, sqldb.Table{DB: far, Dialect: sqldb.SQLite, Name: "t"}, "INTEGER PRIMARY KEY AUTOINCREMENT", func() func() {
		tx := kit.Must(db.Begin())
		return func() { kit.Check(tx.Rollback()) }
	}}
}

func postgres(t *testing.T) database { return postgresIn(t, pgx.QueryExecModeCacheStatement) }

// postgresIn is postgres whose connector sends its statements in a given way.
func postgresIn(t *testing.T, mode pgx.QueryExecMode) database {
	url := os.Getenv("MILLRACE_POSTGRES")
	if url == "" {
		const message = "MILLRACE_POSTGRES is not set; `.ci/postgres start` starts a server and prints the setting"
		if os.Getenv("CI") != "" {
			t.Fatal(message)
		}
		t.Skip(message)
	}
	schema := "test_" + strings.ToLower(rand.Text())
	cfg := kit.Must(pgx.ParseConfig(url))
	cfg.RuntimeParams["search_path"] = schema
	db := closing(t, stdlib.OpenDB(*cfg))
	kit.Must(db.Exec("CREATE SCHEMA " + schema))
	t.Cleanup(func() { kit.Must(db.Exec("DROP SCHEMA " + schema + " CASCADE")) })

	var w wire
	far := cfg.Copy()
	far.DialFunc, far.DefaultQueryExecMode = w.dial, mode
	return database{db, sqldb.Table{DB: closing(t, stdlib.OpenDB(*far)), Dialect: sqldb.PostgreSQL, Name: "t"}, "bigserial PRIMARY KEY", w.cut}
}

// wire is the connections to a server. Cut, it drops them all and makes no more, as a server
// that has stopped does.
type wire struct {
	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

func (w *wire) dial(ctx context.Context, network, address string) (net.Conn, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.down {
		return nil, io.ErrClosedPipe
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err == nil {
		w.conns = append(w.conns, conn)
	}
	return conn, err
}

func (w *wire) cut() (restore func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, conn := range w.conns {
		_ = conn.Close() // the driver may have closed it
	}
	w.down, w.conns = true, nil
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.down = false
	}
}

// failures counts what a runner logs.
type failures struct{ atomic.Int64 }

func (f *failures) Write(p []byte) (int, error) {
	f.Add(1)
	return len(p), nil
}

func (f *failures) options(maxCount int) connect.Options {
	return connect.Options{MaxCount: maxCount, MaxBackoff: 5 * time.Millisecond, Logger: slog.New(slog.NewTextHandler(f, nil))}
}

// outage cuts the connector off until it has failed a few times, then calls during.
func (f *failures) outage(t *testing.T, d database, during func()) {
	t.Helper()
	defer d.cut()()
	before := f.Load()
	kit.Eventually(t, "the connector has failed three times", func() bool { return f.Load() >= before+3 })
	during()
}

// start runs fn until the returned function is called, which gives fn's result, or the test ends.
func start(t *testing.T, fn func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- fn(ctx) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-result
	})
	t.Cleanup(func() { _ = stop() })
	return stop
}

func inMemory(t *testing.T) (*millrace.Broker, *millrace.Queue) {
	b := kit.Open(t, "", &millrace.Options{InMemory: true})
	return b, kit.Must(b.DeclareQueue("q", millrace.QueueConfig{}))
}

// ingest feeds a new queue from a source until the test ends.
func ingest(t *testing.T, source connect.Source) (*millrace.Broker, *millrace.Queue) {
	b, q := inMemory(t)
	start(t, func(ctx context.Context) error {
		err := connect.Ingest(ctx, b, "in", source, q, connect.Options{MaxCount: 16, MaxBackoff: poll, Logger: quiet})
		if err != nil {
			t.Error(err)
		}
		return err
	})
	return b, q
}

// receive waits for n messages.
func receive(t *testing.T, q *millrace.Queue, n int) (msgs []millrace.Message) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	for range n {
		d, err := q.Receive(ctx)
		if err != nil {
			t.Fatalf("after %d of %d messages: %v", len(msgs), n, err)
		}
		kit.Check(d.Ack())
		msgs = append(msgs, d.Message)
	}
	return msgs
}

func keys(msgs []millrace.Message) (keys []string) {
	for _, m := range msgs {
		keys = append(keys, m.Key)
	}
	return keys
}

// numbered returns messages whose keys and bodies count from one number up to another.
func numbered(from, to int) (msgs []millrace.Message) {
	for i := from; i < to; i++ {
		msgs = append(msgs, millrace.Message{Key: strconv.Itoa(i), Body: []byte(strconv.Itoa(i))})
	}
	return msgs
}
