package faults

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
)

var kills = flag.Int("kills", 24, "how many processes TestKill kills, half of them at each level of durability")

const (
	victimVariable    = "MILLRACE_TEST_VICTIM"
	killsPerDirectory = 12
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(victimVariable); dir != "" {
		runVictim(dir, levels[os.Args[1]], os.Args[2])
	}
	m.Run()
}

// runVictim publishes and consumes until it is killed. It prints a line for each
// thing that it has been promised, and one before each ack.
func runVictim(dir string, level millrace.Durability, round string) {
	host.Mount(dir, host.Host{CheckpointBytes: 64 << 10, BlockBytes: 4 << 10, SegmentBytes: 32 << 10})
	fmt.Println("opening - 0")
	b := kit.Must(millrace.Open(dir, &millrace.Options{Durability: level, Logger: kit.Quiet}))
	jobs := kit.Must(b.DeclareQueue("jobs", millrace.QueueConfig{Retry: millrace.RetryPolicy{MaxAttempts: -1, MinBackoff: -1}}))
	both := kit.Must(b.DeclareExchange("both", millrace.ExchangeConfig{Kind: millrace.FanoutExchange}))
	kit.Check(both.Bind(jobs, millrace.Binding{}))
	kit.Check(both.Bind(kit.Must(b.DeclareTopic("log", millrace.TopicConfig{Partitions: 2})), millrace.Binding{}))
	byHandlers := round[len(round)-1]%2 == 1
	for worker := range 4 {
		if byHandlers && worker < 2 {
			go handleAll(jobs)
		}
		go func() {
			for n := 0; ; n++ {
				key := fmt.Sprint(round, ".", worker, ".", n)
				kit.Check(both.Publish(context.Background(), millrace.Message{Key: key, Body: bodyOf(key)}))
				fmt.Println("published", key, 0)
				if !byHandlers {
					consumeOne(jobs)
				}
			}
		}()
	}
	select {}
}

func bodyOf(key string) []byte { return bytes.Repeat([]byte(key), 1+int(key[len(key)-1]-'0')*9) }

func consumeOne(jobs *millrace.Queue) {
	d := kit.Must(jobs.Receive(context.Background()))
	fmt.Println("received", d.Key, d.Attempt)
	switch rand.IntN(10) {
	case 0: // it is in flight until the kill
	case 1:
		kit.Check(d.Nack(nil))
	default:
		fmt.Println("acking", d.Key, 0)
		kit.Check(d.Ack())
		fmt.Println("acked", d.Key, 0)
	}
}

// handleAll knows that a message was acked when its worker is given the next.
func handleAll(jobs *millrace.Queue) {
	acking := ""
	kit.Check(jobs.Consume(context.Background(), func(_ context.Context, d *millrace.Delivery) error {
		if acking != "" {
			fmt.Println("acked", acking, 0)
		}
		fmt.Println("received", d.Key, d.Attempt)
		if acking = ""; rand.IntN(50) == 0 {
			return errors.New("not this time")
		}
		acking = d.Key
		fmt.Println("acking", d.Key, 0)
		return nil
	}, millrace.ConsumeOptions{}))
}

// promises is what the victims of one directory were told, by message.
type promises map[string]*promise

type promise struct {
	published, acking, acked bool
	attempts                 int
}

func (all promises) of(key string) *promise {
	if all[key] == nil {
		all[key] = new(promise)
	}
	return all[key]
}

func (all promises) note(t *testing.T, line string) {
	var event, key string
	var attempt int
	kit.Must(fmt.Sscan(line, &event, &key, &attempt))
	switch p := all.of(key); event {
	case "published":
		p.published = true
	case "received":
		if p.acked || attempt <= p.attempts {
			t.Errorf("%s came as attempt %d, after %+v", key, attempt, *p)
		}
		p.attempts = attempt
	case "acking":
		p.acking = true
	case "acked":
		p.acked = true
	}
}

func TestKill(t *testing.T) {
	for level := range levels {
		t.Run(level, func(t *testing.T) {
			t.Parallel()
			killed, confirmed := 0, 0
			for killed < *kills/2 && !t.Failed() {
				dir, promised := t.TempDir(), promises{}
				for round := 0; round < killsPerDirectory && killed < *kills/2; round, killed = round+1, killed+1 {
					confirmed += killVictim(t, dir, level, round, promised)
					checkPromises(t, dir, promised)
				}
				kit.Check(os.RemoveAll(dir))
			}
			t.Logf("%d kills, after %d confirmed publishes", killed, confirmed)
		})
	}
}

// killVictim kills a process a moment after one of its lines, which is at times
// the one before Open. It returns how many publishes had been confirmed.
func killVictim(t *testing.T, dir, level string, round int, promised promises) (confirmed int) {
	ctx, kill := context.WithTimeout(t.Context(), kit.Patience)
	defer kill()
	var stderr strings.Builder
	victim := exec.CommandContext(ctx, kit.Must(os.Executable()), level, fmt.Sprint(round)) // sends SIGKILL
	victim.Env, victim.Stderr = append(os.Environ(), victimVariable+"="+dir), &stderr
	lines := bufio.NewScanner(kit.Must(victim.StdoutPipe()))
	kit.Check(victim.Start())
	last := 2 + rand.IntN(1500)
	if round > 0 && rand.IntN(5) == 0 {
		last = 1
	}
	for n := 1; lines.Scan(); n++ {
		if promised.note(t, lines.Text()); n == last {
			time.AfterFunc(rand.N(8*time.Millisecond), kill)
		}
		if strings.HasPrefix(lines.Text(), "published") {
			confirmed++
		}
	}
	if err := victim.Wait(); !errors.Is(ctx.Err(), context.Canceled) || stderr.Len() > 0 {
		t.Fatalf("the victim hung or died by itself: %v\n%s", err, &stderr)
	}
	return confirmed
}

// checkPromises only reads, so the next victim has to recover for itself.
func checkPromises(t *testing.T, dir string, promised promises) {
	b := kit.Must(millrace.Open(dir, &millrace.Options{ReadOnly: true, Logger: kit.Quiet}))
	defer b.Close()
	logged, queued := map[string]bool{}, map[string]bool{}
	see := func(in map[string]bool, m millrace.Message, err error) *promise {
		if kit.Check(err); in[m.Key] || !bytes.Equal(m.Body, bodyOf(m.Key)) {
			t.Fatalf("%s is repeated or changed", m.Key)
		}
		in[m.Key] = true
		return promised.of(m.Key)
	}
	for r, err := range kit.Must(b.Topic("log")).Read(t.Context(), millrace.ReadOptions{}) {
		see(logged, r.Message, err).published = true // what has been seen once must stay
	}
	for m, err := range kit.Must(b.Queue("jobs")).Browse(t.Context()) {
		p := see(queued, m.Message, err)
		if p.acked || m.Attempts < p.attempts || m.Attempts > p.attempts+1 {
			t.Fatalf("%s is in the queue with %d attempts, after %+v", m.Key, m.Attempts, *p)
		}
		p.acking, p.attempts = false, m.Attempts
	}
	for key, p := range promised {
		if (p.published || p.attempts > 0 || queued[key]) && (!logged[key] || !queued[key] && !p.acking) {
			t.Fatalf("%s is missing after %+v: in the topic %v, in the queue %v", key, *p, logged[key], queued[key])
		}
		p.acked = p.acking
	}
}
