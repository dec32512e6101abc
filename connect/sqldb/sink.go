package sqldb

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
)

// Sink inserts a row for each message, a batch in one transaction.
//
// It is at least once: a crash between the commit and the ack repeats the batch. With
// Unique set the repeat adds no row, so each message is in the table exactly once.
//
// A row that the database refuses for its values, such as by a constraint, is dead-lettered.
// Any other error is an outage, a missing table, column or partition included.
type Sink struct {
	Table
	Columns []string

	// Row returns a value for each of Columns. On an error the message is dead-lettered.
	Row func(millrace.Message) ([]any, error)

	// Unique is those of Columns that make up a unique index. A row that is there already is
	// left alone, or with Update has its other Columns replaced.
	Unique []string
	Update bool

	// Refuses, if set, recognises more errors as a refusal of one row's values, such as
	// those that a trigger raises in SQLite.
	Refuses func(error) bool
}

// Send implements [connect.Sink].
func (s Sink) Send(ctx context.Context, msgs []millrace.Message) error {
	if err := s.validate(); err != nil {
		return err
	}
	rows := make([][]any, 0, len(msgs))
	outcomes := make(connect.Errors, len(msgs))
	for i, m := range msgs {
		switch row, err := s.Row(m); {
		case err != nil:
			outcomes[i] = millrace.Permanent(err)
		case len(row) != len(s.Columns):
			return invalid("Row gave %d values for %d Columns", len(row), len(s.Columns))
		default:
			rows = append(rows, row)
		}
	}
	switch err := s.commit(ctx, rows); {
	case err != nil && (refusal(err) || s.Refuses != nil && s.Refuses(err)):
		return millrace.Permanent(err)
	case err != nil:
		return err
	case len(rows) < len(msgs):
		return outcomes
	}
	return nil
}

func (s Sink) validate() error {
	switch {
	case s.Row == nil || len(s.Columns) == 0:
		return invalid("a Sink needs Columns and Row")
	case s.Update && len(s.Unique) == 0:
		return invalid("Update needs Unique")
	case slices.ContainsFunc(s.Unique, func(name string) bool { return !slices.Contains(s.Columns, name) }):
		return invalid("each of Unique must be among Columns")
	}
	return s.check(s.Columns...)
}

func (s Sink) commit(ctx context.Context, rows [][]any) error {
	tx, err := s.DB.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // it does nothing after Commit
	onConflict := s.onConflict()
	for len(rows) > 0 {
		n := s.together(rows)
		if _, err := tx.ExecContext(ctx, s.insert(s.Columns, n)+onConflict, slices.Concat(rows[:n]...)...); err != nil {
			return err
		}
		rows = rows[n:]
	}
	return tx.Commit()
}

func (s Sink) onConflict() string {
	if len(s.Unique) == 0 {
		return ""
	}
	action := "NOTHING"
	others := slices.DeleteFunc(slices.Clone(s.Columns), func(name string) bool { return slices.Contains(s.Unique, name) })
	if s.Update && len(others) > 0 {
		action = "UPDATE SET " + list(others, func(name string) string { return quote(name) + " = excluded." + quote(name) })
	}
	return fmt.Sprintf(" ON CONFLICT (%s) DO %s", list(s.Unique, quote), action)
}

// together returns how many rows can go in the next statement. PostgreSQL lets none update
// a row twice. Values that differ here and are equal there get a refusal, and so are halved
// until they are apart.
func (s Sink) together(rows [][]any) int {
	n := min(len(rows), rowsPerInsert(len(s.Columns)))
	if !s.Update || s.Dialect != PostgreSQL {
		return n
	}
	seen := map[string]bool{}
	for i, row := range rows[:n] {
		key := list(s.Unique, func(name string) string { return fmt.Sprint(row[slices.Index(s.Columns, name)]) })
		if seen[key] {
			return i
		}
		seen[key] = true
	}
	return n
}
