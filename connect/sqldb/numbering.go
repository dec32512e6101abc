package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"hash/crc32"
)

// numbering is how a database gives a table's rows their IDs.
type numbering struct {
	drawn sql.NullInt64 // the last number given out, if that can be known

	// These are PostgreSQL's alone.
	relations  string // the table and its sequences, as an array of OIDs
	generation string // changes when a sequence is restarted, but also when it is altered or restored
}

// checkNumbering refuses a table whose next rows would not have IDs above those read so far.
// Highest is an ID that was read from the table beforehand.
func (r *following) checkNumbering(ctx context.Context, highest int64) (n numbering, err error) {
	if r.Dialect == PostgreSQL {
		n, err = r.postgresNumbering(ctx)
	} else {
		n, err = r.sqliteNumbering(ctx)
	}
	const remedy = "rows would be missed; to read the table from its start, delete the position"
	switch {
	case err != nil:
		return n, err
	case n.drawn.Valid && n.drawn.Int64 < highest:
		return n, invalid("%s has the ID %d, and its sequence has only reached %d, so rows would be missed; "+
			"move the sequence past the highest ID, or use an Outbox", r.quoted(), highest, n.drawn.Int64)
	case n.drawn.Valid && n.drawn.Int64 < r.Last:
		return n, invalid("the numbering of %s has started again: it is at %d, and %d has been read, so %s", r.quoted(), n.drawn.Int64, r.Last, remedy)
	case r.Generation == "" || r.Generation == n.generation:
		return n, nil
	}
	changed, err := r.lastRowChanged(ctx)
	if err == nil && changed {
		err = invalid("the numbering of %s has started again: its sequence was replaced, and the rows up to %d are not those that were read, so %s",
			r.quoted(), r.Last, remedy)
	}
	return n, err
}

// lastRowChanged reports whether another row is now where the last one was read.
func (r *following) lastRowChanged(ctx context.Context) (bool, error) {
	body := postgresBody{columns: r.Columns}
	query := fmt.Sprintf("SELECT %[2]s FROM %[3]s AS t WHERE %[1]s <= %[4]d ORDER BY %[1]s DESC LIMIT 1", column(r.ID), body.selection(), r.quoted(), r.Last)
	err := r.DB.QueryRowContext(ctx, query).Scan(body.targets()...)
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return crc32.ChecksumIEEE(body.object) != r.Sum, err
}

// sqliteNumbering is for a table that has rows. One with AUTOINCREMENT then has its row in
// sqlite_sequence, which is itself missing from a schema that has no such table.
func (f Follower) sqliteNumbering(ctx context.Context) (n numbering, err error) {
	const query = `
SELECT l.schema, l.name,
	EXISTS (SELECT 1 FROM pragma_table_info(l.name, l.schema) WHERE pk AND name = ? COLLATE NOCASE)
	AND EXISTS (SELECT 1 FROM pragma_table_list('sqlite_sequence') AS s WHERE s.schema = l.schema)
FROM pragma_table_list(?) AS l WHERE coalesce(nullif(?, ''), l.schema) = l.schema COLLATE NOCASE
ORDER BY l.schema != 'temp', l.schema != 'main' LIMIT 1`
	var schema, name string
	var numbered bool
	if err := f.DB.QueryRowContext(ctx, query, f.ID, f.Name, f.Schema).Scan(&schema, &name, &numbered); err != nil {
		return n, err
	}
	if numbered {
		err = f.DB.QueryRowContext(ctx, fmt.Sprintf("SELECT max(seq) FROM %s.sqlite_sequence WHERE name = ?", quote(schema)), name).Scan(&n.drawn)
	}
	if err == nil && !n.drawn.Valid {
		err = invalid("%s of %s has no sequence, so an ID could come again and its row be missed; "+
			"make it INTEGER PRIMARY KEY AUTOINCREMENT, or use an Outbox", quote(f.ID), f.quoted())
	}
	return n, err
}
