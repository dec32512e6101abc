package transactions

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// registers are four rows, spread over two tables. Zero is a missing row.
type registers [4]int

// request is a transaction that reads every register and then writes two, or a plain
// Get of one.
type request struct {
	plain, abort bool
	clear        bool // the table of the first, before writing
	first, other int
	value        int
}

var serial = porcupine.Model{
	Init: func() any { return registers{} },
	Step: func(state, input, output any) (bool, any) {
		now, r, seen := state.(registers), input.(request), output.(registers)
		switch {
		case r.plain:
			return seen[r.first] == now[r.first], now
		case seen != now || r.abort:
			return seen == now, now
		case r.clear:
			now[r.first], now[r.first^2] = 0, 0
		}
		now[r.first], now[r.other] = r.value, r.value
		return true, now
	},
}

var errAborted = errors.New("aborted")

func (r request) run(t *testing.T, b *millrace.Broker, tables [2]*millrace.Table) (seen registers) {
	number := func(value []byte, err error) int {
		if s := text(value, err); s != missing {
			return kit.Must(strconv.Atoi(s[:10]))
		}
		return 0
	}
	if r.plain {
		seen[r.first] = number(tables[r.first%2].Get(strconv.Itoa(r.first)))
		return seen
	}
	err := b.Update(t.Context(), func(tx *millrace.Tx) error {
		for i := range seen {
			seen[i] = number(tx.Get(tables[i%2], strconv.Itoa(i)))
		}
		if r.clear {
			kit.Check(tx.Clear(tables[r.first%2]))
		}
		for _, i := range []int{r.first, r.other} {
			// The padding brings on checkpoints.
			kit.Check(tx.Put(tables[i%2], strconv.Itoa(i), fmt.Appendf(nil, "%010d%200s", r.value, "")))
		}
		if r.abort {
			return errAborted
		}
		return nil
	})
	if !errors.Is(err, errAborted) {
		kit.Check(err)
	}
	return seen
}

func record(t *testing.T, b *millrace.Broker, seed uint64) []porcupine.Operation {
	const clients, each = 6, 150
	tables := [2]*millrace.Table{kit.Must(b.DeclareTable("even")), kit.Must(b.DeclareTable("odd"))}
	history := make([]porcupine.Operation, clients*each)
	var ticks atomic.Int64
	var wg sync.WaitGroup
	for client := range clients {
		wg.Go(func() {
			rng := rand.New(rand.NewPCG(seed, uint64(client)))
			for i := client * each; i < (client+1)*each; i++ {
				r := request{plain: rng.IntN(3) == 0, abort: rng.IntN(8) == 0, clear: rng.IntN(8) == 0, first: rng.IntN(4), other: rng.IntN(4), value: i + 1}
				call := ticks.Add(1)
				seen := r.run(t, b, tables)
				history[i] = porcupine.Operation{ClientId: client, Input: r, Output: seen, Call: call, Return: ticks.Add(1)}
			}
		})
	}
	wg.Wait()
	return history
}

func TestConcurrentUpdatesAreStrictlySerializable(t *testing.T) {
	for seed, opts := range []millrace.Options{{InMemory: true}, {Durability: millrace.Written}, {}, {}} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			b := newMachine(t, uint64(seed), opts).Open()
			defer b.Close()
			history := record(t, b, uint64(seed))
			kit.WantEqual(t, porcupine.CheckOperationsTimeout(serial, history, time.Minute), porcupine.Ok)

			// The checker must notice a read of what nobody wrote.
			i := slices.IndexFunc(history, func(op porcupine.Operation) bool { return !op.Input.(request).plain })
			torn := history[i].Output.(registers)
			torn[0] = -1
			history[i].Output = torn
			kit.WantEqual(t, porcupine.CheckOperationsTimeout(serial, history, time.Minute), porcupine.Illegal)
		})
	}
}
