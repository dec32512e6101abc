package sqldb

import (
	"context"
	"database/sql"
	"time"

	"github.com/millrace/millrace/connect/internal/pause"
)

// A transaction that draws a number from a sequence, or inserts into a table, locks it in
// RowExclusiveLock mode first, and lets go only after its commit is visible. So once the
// highest ID has been read, any lower one that is still to appear belongs to a transaction
// that holds such a lock now.
//
// Waiting for the snapshot's xmin to pass would not do. A transaction may draw its number
// before it has a transaction ID, and one that is open anywhere in the cluster would hold
// up every table.

// numberingQuery finds the table, and the sequences that the column owns or draws from.
const numberingQuery = `
WITH col AS (SELECT attrelid, attnum FROM pg_attribute WHERE attrelid = $1::text::regclass AND attname = $2::text::name),
seq AS (
	SELECT seqrelid, seqcache, seqincrement FROM pg_sequence WHERE seqrelid IN (
		SELECT objid FROM pg_depend, col
		WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = attrelid AND refobjsubid = attnum
		UNION
		SELECT refobjid FROM pg_depend, pg_attrdef d, col
		WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass AND objid = d.oid AND adrelid = attrelid AND adnum = attnum))
SELECT (c.oid || ARRAY(SELECT seqrelid FROM seq))::text,
	ARRAY(SELECT pg_relation_filenode(seqrelid) FROM seq ORDER BY 1)::text,
	(SELECT max(CASE WHEN NOT pg_is_in_recovery() AND has_sequence_privilege(seqrelid, 'SELECT, USAGE') THEN pg_sequence_last_value(seqrelid) END) FROM seq),
	c.relkind IN ('r', 'p'), EXISTS (SELECT FROM seq),
	NOT EXISTS (SELECT FROM seq WHERE seqcache > 1 OR seqincrement < 0), pg_is_in_recovery()
FROM pg_class c WHERE c.oid = $1::text::regclass`

// postgresNumbering refuses a table for which locks would prove nothing.
func (f Follower) postgresNumbering(ctx context.Context) (n numbering, _ error) {
	var isTable, linked, inOrder, replica bool
	row := f.DB.QueryRowContext(ctx, numberingQuery, f.quoted(), f.ID)
	switch err := row.Scan(&n.relations, &n.generation, &n.drawn, &isTable, &linked, &inOrder, &replica); {
	case err != nil:
		return n, err
	case !isTable:
		return n, invalid("%s is not a table; follow the table beneath it", f.quoted())
	case !linked:
		return n, invalid("%s of %s has no sequence linked to it, so a row that commits late could be missed; make it a serial or "+
			"identity column, link its sequence with ALTER SEQUENCE ... OWNED BY, or use an Outbox", quote(f.ID), f.quoted())
	case !inOrder:
		return n, invalid("the sequence of %s gives numbers out of order; give it CACHE 1 and a positive INCREMENT, or use an Outbox", f.quoted())
	case replica:
		return n, invalid("a replica cannot tell which transactions are open; connect to the primary")
	}
	return n, nil
}

// writersQuery gives a prepared transaction the empty name, since its own may have changed.
const writersQuery = `
SELECT DISTINCT CASE WHEN pid IS NULL THEN '' ELSE virtualtransaction END FROM pg_locks
WHERE locktype = 'relation' AND mode = 'RowExclusiveLock' AND relation = ANY ($1::text::oid[])
	AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`

// outwaitWriters returns once the transactions that are writing to the table have ended.
// Those that begin meanwhile do not count.
func (r *following) outwaitWriters(ctx context.Context, relations string) error {
	var awaited map[string]bool
	for wait := time.Millisecond; ; wait = min(2*wait, r.Poll) {
		left := map[string]bool{}
		err := r.each(ctx, writersQuery, []any{relations}, func(rows *sql.Rows) (bool, error) {
			var writer string
			err := rows.Scan(&writer)
			if awaited == nil || awaited[writer] || writer == "" {
				left[writer] = true
			}
			return true, err
		})
		if awaited = left; err != nil || len(awaited) == 0 {
			return err
		}
		if err := pause.For(ctx, wait); err != nil {
			return err
		}
	}
}
