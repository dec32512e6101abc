package store_test

import (
	"testing"

	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

func TestAnImageOutlastsCompactionsAndItsCopyAPowerCut(t *testing.T) {
	for name, s := range map[string]store.Store{"memory": store.NewMemory(), "pebble": open(t, vfs.NewMemory(), dir, store.Options{})} {
		t.Run(name, func(t *testing.T) {
			want := model{}
			for seed := uint64(0); seed < 120; seed += 2 {
				change(want, seed, 50)
				must(t, write(s, seed, 50))
				image, err := s.Image()
				must(t, err)
				must(t, write(s, seed+1, 50))
				if seed%20 == 18 { // in between, Pebble compacts by itself
					must(t, s.Compact("", store.PrefixEnd("")))
				}
				to := faultfs.New(seed)
				must(t, image.CopyTo(to, dir, func(store.Batch) error { return nil }, func(int64) error { return nil }))
				held := s.DiskBytes()
				must(t, image.Close())
				if name == "pebble" && seed%20 == 18 && s.DiskBytes() >= held {
					t.Errorf("closing the image left all %d bytes", held)
				}
				holds(t, open(t, to.PowerLoss(), dir, store.Options{MustExist: true}), want)
				change(want, seed+1, 50)
			}
		})
	}
}
