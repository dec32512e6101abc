package recovery

import (
	"strings"
	"testing"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/internal/keys"
	. "github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/store"
)

// changeIndexRow calls change with the key index's row for the record "a" at offset 0.
func (m *machine) changeIndexRow(change func(b store.Batch, row string)) {
	kv := Must(store.Open(m.FS, m.path(datadir.State), store.Options{MustExist: true}))
	Check(keys.Spaces().Each(kv, func(key string, _ []byte) error {
		if key[keys.SpaceSize-1:] != (keys.Key{keys.Index}).Text("a").Int(0).Int(0).String() {
			return nil
		}
		return kv.Write(func(b store.Batch) error {
			change(b, key)
			return nil
		})
	}))
	Check(kv.Close())
}

func TestVerifyFindsABadRowOfTheKeyIndex(t *testing.T) {
	atOffsetOne := func(row string) string { return row[:len(row)-1] + "\x01" }
	for name, change := range map[string]func(store.Batch, string){
		"missing": func(b store.Batch, row string) { b.Delete(row) },
		"surplus": func(b store.Batch, row string) { b.Set(atOffsetOne(row), nil) },
		"wrong": func(b store.Batch, row string) {
			b.Delete(row)
			b.Set(atOffsetOne(row), nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.run(func(b *millrace.Broker) {
				topic := Must(b.DeclareTopic("t", millrace.TopicConfig{IndexKeys: true}))
				Check(topic.Publish(t.Context(), millrace.Message{Key: "a", Body: []byte("of a")}, millrace.Message{Key: "b"}))
			})
			Must(millrace.Verify(t.Context(), m.dir, nil))
			m.changeIndexRow(change)
			_, err := millrace.Verify(t.Context(), m.dir, nil)
			if WantErr(t, err, millrace.ErrCorrupt); !strings.Contains(err.Error(), "key index") {
				t.Fatal(err)
			}
			m.repair(t)
			WantEqual(t, string(Must(Must(m.openCopy(t).Topic("t")).Last(t.Context(), "a")).Body), "of a")
		})
	}
}
