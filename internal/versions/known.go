package versions

import (
	"github.com/millrace/millrace/internal/bloom"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/wire"
)

// Known is a Bloom filter of the keys in an index, so that the first append to a key seldom reads
// the store. It is not stored: look-ups that miss the cache fill it, a step each. The zero value knows
// nothing, and costs nothing.
type Known struct {
	filter *bloom.Filter
	cold   string // the entry of the index from which the filter has yet to be filled
	count  int64  // of the keys in it, roughly
}

const (
	bytesPerKey  = 2
	minKeyFilter = 4 << 10
)

// MayHave is false only for a key that the index lacks.
func (k *Known) MayHave(key string) bool {
	return k.filter == nil || k.cold != "" || k.filter.MayHave(bloom.Of(key))
}

// Add notes a key that the index has been given.
func (k *Known) Add(key string) {
	if k.filter == nil {
		return
	}
	if hash := bloom.Of(key); !k.filter.MayHave(hash) {
		k.filter.Add(hash)
		k.count++
	}
}

func (k *Known) bytes() int64 {
	if k.filter == nil {
		return 0
	}
	return int64(k.filter.Bytes())
}

// Drop forgets all, and gives the memory back.
func (k *Known) Drop(c *core.Core) {
	c.AddFilterBytes(-k.bytes())
	*k = Known{}
}

// Fill does a step of filling the filter from an index. It first begins a larger one, if this one is
// full and there is memory for that.
func (k *Known) Fill(c *core.Core, space uint64) error {
	from, to := keys.In(space, keys.Index).Range()
	if k.count*bytesPerKey >= k.bytes() {
		if size := min(max(8*k.bytes(), minKeyFilter), c.AddFilterBytes(0)/4); size >= max(2*k.bytes(), minKeyFilter) {
			k.Drop(c)
			k.filter, k.cold = bloom.New(int(size)), from
			c.AddFilterBytes(k.bytes())
		}
	}
	if k.cold == "" {
		return nil
	}
	rest, steps := "", 0
	err := c.Keys().Scan(k.cold, to, func(entry, _ []byte) bool {
		if steps++; steps > core.StepsAtOnce {
			rest = string(entry)
			return false
		}
		r := wire.Reader{Data: entry[len(from):]}
		k.Add(string(r.Bytes()))
		return true
	})
	if err == nil {
		k.cold = rest
	}
	return err
}
