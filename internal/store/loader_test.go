package store_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/vfs"
)

func TestLoadedKeysAreReadAndSalvaged(t *testing.T) {
	fsys, want := vfs.NewMemory(), map[string]string{}
	s, err := store.Open(fsys, dir, store.Options{})
	must(t, err)
	random := rand.NewChaCha8([32]byte{})
	must(t, s.Load(func(set func(key, value []byte) error) error {
		for i := range 3000 { // more than one table holds, and twice out of order
			key, value := fmt.Appendf(nil, "%04d", i%1400*3+i/1400), make([]byte, i%4*3000)
			_, _ = random.Read(value)
			must(t, set(key, value))
			want[string(key)] = string(value)
		}
		return nil
	}))
	must(t, s.Write(func(b store.Batch) error {
		b.Delete("0003")
		b.DeleteRange("0006", "0008")
		b.Set("0009", []byte("later"))
		return nil
	}))
	maps.DeleteFunc(want, func(key, _ string) bool { return key == "0003" || key == "0006" || key == "0007" })
	want["0009"] = "later"
	must(t, s.Close())

	got := map[string]string{}
	collect := func(key string, value []byte) error {
		got[key] = string(value)
		return nil
	}
	if gaps, err := store.Salvage(fsys, dir, collect); err != nil || len(gaps) > 0 || !maps.Equal(got, want) {
		t.Errorf("salvaged %d keys of %d, with the gaps %v: %v", len(got), len(want), gaps, err)
	}
	clear(got)
	if err := store.Each(open(t, fsys, dir, store.Options{MustExist: true}), "", store.PrefixEnd(""), collect); err != nil || !maps.Equal(got, want) {
		t.Errorf("read %d keys of %d: %v", len(got), len(want), err)
	}
}

func TestLoadEndsWithItsFirstError(t *testing.T) {
	s, err := store.Open(vfs.NewMemory(), dir, store.Options{})
	must(t, err)
	if err := s.Load(func(set func(key, value []byte) error) error {
		return errors.Join(set([]byte("a"), nil), set([]byte("\xff\xffn"), nil))
	}); err == nil {
		t.Error("a reserved key was loaded")
	}
	must(t, s.Close())
	if err := s.Load(func(set func(key, value []byte) error) error { return set([]byte("a"), nil) }); !errors.Is(err, store.ErrClosed) {
		t.Errorf("Load after Close: %v", err)
	}
}
