package erasure

import (
	"testing"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
)

// Size retention expects new records to compress as the last stored ones did. What an erasure
// leaves of a segment may be little more than block headers, which says nothing of that.
func TestAnErasureDoesNotHastenSizeRetention(t *testing.T) {
	for _, survivors := range []int{0, 1} {
		r := newRig(t, host.Host{}, millrace.Options{})
		r.Open()
		cfg := millrace.TopicConfig{Compression: millrace.Snappy, Retention: millrace.Retention{MaxBytes: 2 << 20}}
		topic := kit.Must(r.DeclareTopic("capped", cfg))
		kit.Check(topic.Publish(r.ctx, r.message("erased")))
		for range survivors {
			kit.Check(topic.Publish(r.ctx, millrace.Message{Key: "k"}))
		}
		kit.Check(r.Scrub(r.ctx, nil))
		kit.Check(topic.Erase(r.ctx, r.message("erased").Key))
		kit.Check(r.Scrub(r.ctx, nil))

		r.crowd = 3000 // two thirds of MaxBytes, even if it did not compress
		kit.Check(topic.Publish(r.ctx, r.others("later")...))
		cfg.Retention.MaxBytes = 1 << 20
		kit.Must(r.DeclareTopic("capped", cfg)) // which applies retention
		kit.Must(topic.Info())
		kit.Check(r.Scrub(r.ctx, nil))
		kept := 0
		for _, err := range topic.Read(r.ctx, millrace.ReadOptions{}) {
			kit.Check(err)
			kept++
		}
		if want := survivors + r.crowd; kept != want {
			t.Errorf("the topic holds %d records, want %d", kept, want)
		}
	}
}
