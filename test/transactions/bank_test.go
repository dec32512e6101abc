package transactions

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

const accounts = 10

// bank carries out numbered transfers, the even ones from a queue and the odd ones from
// a topic. Each leaves an entry in a topic and a receipt in a queue.
type bank struct {
	broker             *millrace.Broker
	balances           *millrace.Table
	requests, receipts *millrace.Queue
	orders, ledger     *millrace.Topic
	tellers            *millrace.ConsumerGroup
}

func transfer(id int) (from, to, amount int) {
	rng := rand.New(rand.NewPCG(uint64(id), 0))
	return rng.IntN(accounts), rng.IntN(accounts), 1 + rng.IntN(1000)
}

func foundBank(b *millrace.Broker, transfers int) {
	kit.Must(b.DeclareTable("balances"))
	kit.Must(b.DeclareQueue("receipts", millrace.QueueConfig{}))
	kit.Must(b.DeclareTopic("ledger", millrace.TopicConfig{Partitions: 2}))
	inputs := [2]millrace.Destination{
		kit.Must(b.DeclareQueue("requests", millrace.QueueConfig{Retry: millrace.RetryPolicy{MaxAttempts: -1, MinBackoff: -1}})),
		kit.Must(b.DeclareTopic("orders", millrace.TopicConfig{Partitions: 3})),
	}
	kit.Must(b.DeclareGroup("tellers", millrace.GroupConfig{Topics: []string{"orders"}}))
	kit.Check(b.Update(context.Background(), func(tx *millrace.Tx) error {
		for id := range transfers {
			kit.Check(tx.Publish(inputs[id%2], millrace.Message{Body: []byte(strconv.Itoa(id))}))
		}
		return nil
	}))
	kit.Check(b.Close())
}

func openBank(b *millrace.Broker) (*bank, error) {
	k, errs := &bank{broker: b}, make([]error, 6)
	k.balances, errs[0] = b.Table("balances")
	k.requests, errs[1] = b.Queue("requests")
	k.receipts, errs[2] = b.Queue("receipts")
	k.orders, errs[3] = b.Topic("orders")
	k.ledger, errs[4] = b.Topic("ledger")
	k.tellers, errs[5] = b.Group("tellers")
	return k, errors.Join(errs...)
}

func (k *bank) credit(tx *millrace.Tx, account, amount int) error {
	key, balance := strconv.Itoa(account), 0
	if value, err := tx.Get(k.balances, key); err == nil {
		balance = kit.Must(strconv.Atoi(string(value)))
	} else if !errors.Is(err, millrace.ErrNotFound) {
		return err
	}
	return tx.Put(k.balances, key, []byte(strconv.Itoa(balance+amount)))
}

// serve works until ctx ends or the broker fails, and tells of each transfer once its
// Update has returned.
func (k *bank) serve(ctx context.Context, confirmed func(id int)) error {
	handle := func(ctx context.Context, body []byte, settle func(*millrace.Tx) error) error {
		id := kit.Must(strconv.Atoi(string(body)))
		from, to, amount := transfer(id)
		err := k.broker.Update(ctx, func(tx *millrace.Tx) error {
			out := millrace.Message{Body: body}
			return errors.Join(k.credit(tx, from, -amount), tx.Publish(k.ledger, out), settle(tx), tx.Publish(k.receipts, out), k.credit(tx, to, amount))
		})
		if err == nil {
			confirmed(id)
		}
		return err
	}
	var g errgroup.Group
	g.Go(func() error {
		return k.requests.Consume(ctx, func(ctx context.Context, d *millrace.Delivery) error {
			return handle(ctx, d.Body, func(tx *millrace.Tx) error { return tx.Ack(d) })
		}, millrace.ConsumeOptions{Workers: 3})
	})
	g.Go(func() error {
		return k.tellers.Consume(ctx, func(ctx context.Context, r millrace.Record) error {
			return handle(ctx, r.Body, func(tx *millrace.Tx) error { return tx.CommitOffset(r) })
		}, millrace.ConsumeOptions{Workers: 2})
	})
	return g.Wait()
}

// audit checks that the balances, the outputs and the inputs tell one story, in which
// all that was confirmed has happened. It returns how many transfers are left.
func (k *bank) audit(t *testing.T, transfers int, confirmed []int) (left int) {
	t.Helper()
	done, want := map[int]bool{}, [accounts]int{}
	for _, body := range kit.Read(t, k.ledger, millrace.ReadOptions{}) {
		id := kit.Must(strconv.Atoi(body))
		if done[id] {
			t.Fatalf("transfer %d is in the ledger twice", id)
		}
		from, to, amount := transfer(id)
		done[id] = true
		want[from] -= amount
		want[to] += amount
	}
	var got [accounts]int
	for row, err := range k.balances.Scan(t.Context(), millrace.Range{}) {
		kit.Check(err)
		got[kit.Must(strconv.Atoi(row.Key))] = kit.Must(strconv.Atoi(string(row.Value)))
	}
	kit.WantEqual(t, got, want)
	if i := slices.IndexFunc(confirmed, func(id int) bool { return !done[id] }); i >= 0 {
		t.Fatalf("transfer %d was confirmed, and is gone", confirmed[i])
	}
	requests := kit.Must(k.requests.Stats())
	left = int(requests.Ready + requests.Delayed + kit.Must(k.tellers.Lag()))
	kit.WantEqual(t, left, transfers-len(done))
	kit.WantEqual(t, int(kit.Must(k.receipts.Stats()).Ready), len(done))
	return left
}

// finish does the transfers that are left, and checks that each has one receipt.
func (k *bank) finish(t *testing.T, transfers int, confirmed []int) {
	t.Helper()
	if left := k.audit(t, transfers, confirmed); left > 0 {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var mu sync.Mutex
		kit.Check(k.serve(ctx, func(int) {
			mu.Lock()
			defer mu.Unlock()
			if left--; left == 0 {
				cancel()
			}
		}))
	}
	kit.WantEqual(t, k.audit(t, transfers, confirmed), 0)
	receipts := kit.Drain(k.receipts)
	slices.Sort(receipts)
	kit.WantEqual(t, len(slices.Compact(receipts)), transfers)
}

func TestBankThroughPowerLoss(t *testing.T) {
	const transfers, outages = 2000, 15
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			opts := millrace.Options{Durability: millrace.Durability(1 + seed%2)}
			rng, m := rand.New(rand.NewPCG(seed, 0)), newMachine(t, seed, opts)
			foundBank(m.Open(), transfers)
			var mu sync.Mutex
			var confirmed []int
			soFar := func() []int { // a handler may outlive the broker that failed under it
				mu.Lock()
				defer mu.Unlock()
				return slices.Clone(confirmed)
			}
			for range outages {
				// The power goes at a file operation, which may be one of recovery, or else after a transfer.
				disk, lastOp, quota := m.Disk, 1+rng.IntN(400), 1+rng.IntN(transfers/outages)
				disk.SetHook(func(op faultfs.Op) error {
					if op.Seq >= lastOp {
						disk.Freeze()
					}
					return nil
				})
				if err := m.TryOpen(); err == nil {
					serveUntilDown(t, m.Broker, disk, func(id int) {
						mu.Lock()
						defer mu.Unlock()
						if opts.Durability == millrace.Synced {
							confirmed = append(confirmed, id)
						}
						if quota--; quota == 0 {
							disk.Freeze()
						}
					})
				} else if !disk.Frozen() {
					t.Fatal(err)
				}
				m.Stop((*faultfs.FS).PowerLoss)
				inspected := newMachine(t, seed, opts)
				inspected.Dir, inspected.Disk = m.Dir, m.Disk.Clone()
				k := kit.Must(openBank(inspected.Open()))
				k.audit(t, transfers, soFar())
				kit.Check(k.broker.Close())
			}
			k := kit.Must(openBank(m.Open()))
			defer k.broker.Close()
			k.finish(t, transfers, soFar())
		})
	}
}

func serveUntilDown(t *testing.T, b *millrace.Broker, disk *faultfs.FS, confirmed func(id int)) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	k, err := openBank(b)
	if err == nil {
		err = k.serve(ctx, func(id int) {
			if confirmed(id); disk.Frozen() {
				cancel()
			}
		})
	}
	if !disk.Frozen() {
		t.Fatalf("the bank stopped with the power on: %v", err)
	}
}

// The test binary is the bank's process when this names a durability and a directory.
const bankVariable = "MILLRACE_TEST_BANK"

func TestMain(m *testing.M) {
	level, dir, ok := strings.Cut(os.Getenv(bankVariable), " ")
	if !ok {
		os.Exit(m.Run())
	}
	host.Mount(dir, host.Host{CheckpointBytes: 32 << 10})
	b := kit.Must(millrace.Open(dir, &millrace.Options{Durability: millrace.Durability(kit.Must(strconv.Atoi(level)))}))
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = os.Stdin.Read(make([]byte, 1)) // it returns if the test dies
		cancel()
	}()
	kit.Check(kit.Must(openBank(b)).serve(ctx, func(id int) { fmt.Println(id) }))
}

// serveUntilKilled runs the bank in a process, and kills it once it has confirmed some transfers.
func serveUntilKilled(t *testing.T, dir string, level millrace.Durability, quota int) (confirmed []int) {
	child := exec.CommandContext(t.Context(), kit.Must(os.Executable()))
	child.Env, child.Stderr = append(os.Environ(), fmt.Sprintf("%s=%d %s", bankVariable, level, dir)), os.Stderr
	kit.Must(child.StdinPipe())
	lines := bufio.NewScanner(kit.Must(child.StdoutPipe()))
	kit.Check(child.Start())
	for lines.Scan() {
		if confirmed = append(confirmed, kit.Must(strconv.Atoi(lines.Text()))); len(confirmed) == quota {
			kit.Check(child.Process.Kill())
		}
	}
	if err := child.Wait(); err == nil || len(confirmed) < quota {
		t.Fatalf("the bank ended by itself: %v", err)
	}
	return confirmed
}

func TestBankThroughKills(t *testing.T) {
	const transfers, kills, mostQuota = 12_000, 15, 300
	for _, level := range []millrace.Durability{millrace.Synced, millrace.Written} {
		rng, dir := rand.New(rand.NewPCG(uint64(level), 0)), t.TempDir()
		foundBank(kit.Must(millrace.Open(dir, nil)), transfers)
		var confirmed []int
		// A killed process may run on for a while, and each may have done more than it confirmed.
		for i := 0; i < kills && len(confirmed) < transfers-2*mostQuota; i++ {
			confirmed = append(confirmed, serveUntilKilled(t, dir, level, 1+rng.IntN(mostQuota))...)
		}
		slices.Sort(confirmed)
		kit.WantEqual(t, len(slices.Compact(slices.Clone(confirmed))), len(confirmed))
		kit.Must(openBank(kit.Open(t, dir, &millrace.Options{Durability: millrace.Written}))).finish(t, transfers, confirmed)
	}
}
