package cluster_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace"
	. "github.com/millrace/millrace/internal/kit"
)

// filesHolding returns the files of a node that hold some text.
func (r *rig) filesHolding(name, text string) (files []string) {
	Check(filepath.WalkDir(r.dir(name), func(path string, e fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !e.IsDir() {
			data, err = os.ReadFile(path)
		}
		if bytes.Contains(data, []byte(text)) {
			files = append(files, path)
		}
		if errors.Is(err, fs.ErrNotExist) { // the node runs
			return nil
		}
		return err
	}))
	return files
}

// storeSecret puts random text in a record's key and body, a queue's message and a table's row.
func (r *rig) storeSecret() string {
	text := rand.Text()
	r.onLeader(func(ctx context.Context, b *millrace.Broker) error {
		m, rows := millrace.Message{Key: text, Body: []byte(text)}, Must(b.DeclareTable("rows"))
		return errors.Join(
			Must(b.DeclareTopic("people", millrace.TopicConfig{IndexKeys: true})).Publish(ctx, m),
			Must(b.Queue("work")).Publish(ctx, m),
			b.Update(ctx, func(tx *millrace.Tx) error { return tx.Put(rows, text, m.Body) }))
	})
	return text
}

func (r *rig) eraseSecret(text string) {
	r.onLeader(func(ctx context.Context, b *millrace.Broker) error {
		Drain(Must(b.Queue("work")))
		rows := Must(b.Table("rows"))
		return errors.Join(
			Must(b.Topic("people")).Erase(ctx, text),
			b.Update(ctx, func(tx *millrace.Tx) error { return tx.Delete(rows, text) }))
	})
}

func (r *rig) wantScrubbed(text string) {
	r.t.Helper()
	for _, name := range r.running() {
		if files := r.filesHolding(name, text); files != nil {
			r.t.Errorf("erased bytes are left in %q", files)
		}
	}
}

func TestScrubReachesEveryFileOfEveryNode(t *testing.T) {
	t.Parallel()
	r, ctx := three(t), t.Context()
	old := r.storeSecret() // which reaches checkpoints, and segments of the log that are reused
	sent := r.fill("")
	recent := r.storeSecret()
	r.eraseSecret(old)
	r.eraseSecret(recent)
	for _, name := range r.running() {
		Eventually(t, name+" holds the bytes", func() bool { return r.filesHolding(name, old) != nil && r.filesHolding(name, recent) != nil })
	}

	var (
		stop      atomic.Bool
		publisher sync.WaitGroup
	)
	via := r.others(r.settle())[0]
	publisher.Go(func() {
		for last := false; !last; {
			last, sent = stop.Load(), append(sent, fmt.Sprint(len(sent)))
			if err := r.node(via).Topic("log").Publish(ctx, Messages(sent[len(sent)-1])...); err != nil {
				t.Error(err)
			}
		}
	})
	err := r.node(via).Scrub(ctx)
	stop.Store(true)
	publisher.Wait()
	Check(err)
	r.wantScrubbed(old)
	r.wantScrubbed(recent)

	r.kill("a", "b", "c")
	r.start("a", "b", "c")
	r.wantEverywhere(sent...)
}

func TestScrubNamesAMemberThatIsDown(t *testing.T) {
	t.Parallel()
	r, ctx := three(t), t.Context()
	text := r.storeSecret()
	r.publish("a", "kept")
	r.wantEverywhere("kept")
	leader := r.settle()
	down := r.others(leader)[1]
	r.kill(down)
	r.eraseSecret(text)
	if err := r.node(leader).Scrub(ctx); !strings.Contains(fmt.Sprint(err), fmt.Sprintf("scrub node %q", down)) {
		t.Fatalf("Scrub returned %v while %s was down", err, down)
	}
	WantEqual(t, r.filesHolding(down, text) != nil, true)

	r.start(down)
	Check(r.node(down).Scrub(ctx))
	r.wantScrubbed(text)
	r.wantEverywhere("kept")
}

func TestAChangeOfLeaderDuringScrubLosesNothing(t *testing.T) {
	t.Parallel()
	r := three(t)
	text, sent := r.storeSecret(), r.fill("")
	r.eraseSecret(text)
	leader := r.settle()
	via, slow := r.others(leader)[0], r.others(leader)[1]

	// The last follower gets no entries, so the call waits for it.
	r.network.set(leader, slow, weather{loss: 100})
	r.publish(leader, "missed")
	done := make(chan error, 1)
	go func() { done <- r.node(via).Scrub(t.Context()) }()
	Eventually(t, "the first follower is clean", func() bool { return r.filesHolding(via, text) == nil })
	WantEqual(t, len(done), 0)
	Check(r.take(leader).Close())
	r.network.heal()
	r.start(leader)
	if err := <-done; err != nil { // the new leader may find the old one down
		r.settle()
		Check(r.node(via).Scrub(t.Context()))
	}
	r.wantScrubbed(text)
	r.wantEverywhere(slices.Concat(sent, []string{"missed"})...)
}
