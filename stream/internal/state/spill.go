package state

import (
	"github.com/millrace/millrace"
)

// A WindowStore spills a value to a row that sorts by side, key and time, where a range
// scan finds it. The rows that were spilled together are listed in one more, which is due
// when the last of them expires.

func (w *WindowStore) spillPrefix(side byte, key string) string {
	return KeyedRow(w.scope.Prefix+string(side), key)
}

// spill moves values from the oldest chunk to rows, until it is empty or the batch is full.
func (w *WindowStore) spill() error {
	b, end, latest := w.scope.Batch, w.oldestEnd(), int64(Never)
	var keys []byte
	for ; w.first < end && (keys == nil || !b.Full()); w.first++ {
		e, err := w.entry(w.first)
		if err != nil {
			return err
		}
		key := RowKey(w.spillPrefix(e.side, string(e.key)), e.time, b.nextSerial())
		if err := b.Put(key, e.value); err != nil {
			return err
		}
		keys, latest, b.Work = appendField(keys, key), max(latest, e.time), b.Work+1
	}
	due := latest + w.retention + 1
	w.rowsDue, w.rowsLatest = min(w.rowsDue, due), max(w.rowsLatest, latest)
	if err := b.Put(RowKey(w.scope.Prefix+DueRows, due, b.nextSerial()), keys); err != nil {
		return err
	} else if w.first == end {
		return w.dropOldest()
	}
	w.partlySpilled = true
	return b.Put(w.scope.Prefix+ResumeRow, AppendNumbers(nil, int64(w.index.offset(w.first))))
}

// spilledBytes returns how much has been spilled of the oldest chunk, which has a size.
func (w *WindowStore) spilledBytes(size int) (int, error) {
	data, err := w.scope.Batch.Get(w.scope.Prefix + ResumeRow)
	if w.partlySpilled = data != nil; data == nil {
		return 0, err
	}
	offset, _, err := CutNumber(data)
	if err != nil || offset < 0 || offset >= int64(size) {
		return 0, ErrMalformed
	}
	return int(offset), nil
}

func (w *WindowStore) scanSpilled(side byte, key string, from, to int64, visit func(t int64, value []byte) bool) error {
	b, prefix := w.scope.Batch, w.spillPrefix(side, key)
	for row, err := range b.Tx.Scan(b.Table, millrace.Range{Prefix: prefix, From: RowKey(prefix, from)}) {
		if err != nil {
			return err
		}
		if t, err := NumberAfter(prefix, row.Key); err != nil || t > to || !visit(t, row.Value) {
			return err
		}
	}
	return nil
}

// expireSpilled deletes the rows that are due, until the batch is full.
func (w *WindowStore) expireSpilled(expired int64) error {
	b, prefix := w.scope.Batch, w.scope.Prefix+DueRows
	for row, err := range b.Tx.Scan(b.Table, millrace.Range{Prefix: prefix, From: RowKey(prefix, w.rowsDue)}) {
		if err != nil {
			return err
		}
		if w.rowsDue, err = NumberAfter(prefix, row.Key); err != nil || w.rowsDue > expired {
			return err
		}
		for keys := (Parser{Data: row.Value}); len(keys.Data) > 0; b.Work++ {
			key := keys.Field()
			if keys.Err != nil {
				return keys.Err
			} else if err := b.Delete(string(key)); err != nil {
				return err
			}
		}
		b.Bytes += len(row.Value)
		if err := b.Delete(row.Key); err != nil || b.Full() {
			return err
		}
	}
	w.rowsDue, w.rowsLatest = Forever, Never
	return nil
}
