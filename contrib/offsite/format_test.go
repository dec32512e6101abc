package offsite_test

import (
	"errors"
	"path/filepath"
	"testing"
	"time"

	"gocloud.dev/blob/fileblob"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/contrib/offsite"
	. "github.com/millrace/millrace/internal/kit"
)

// The bucket has a snapshot with a segment file, and the batches that follow it.
func TestABucketOfFormat2IsRestored(t *testing.T) {
	ctx, sent := t.Context(), Numbered("a message that is long enough for its log to need a file ", 2000)
	bucket := Must(fileblob.OpenBucket(ZippedFixture(t, "testdata/format2.zip", func() string {
		dir, b := t.TempDir(), Open(t, t.TempDir(), nil)
		q := Must(b.DeclareQueue("q", millrace.QueueConfig{}))
		Check(q.Publish(ctx, Messages(sent...)...))
		shipper, shipped := offsite.New(b, Must(fileblob.OpenBucket(dir, nil)), offsite.Options{}), make(chan error, 1)
		go func() { shipped <- shipper.Run(ctx) }()
		Check(errors.Join(shipper.Sync(ctx), Must(q.Receive(ctx)).Ack(), q.Publish(ctx, Messages("last")...), b.Close(), <-shipped))
		return dir
	}), nil))
	dir := filepath.Join(t.TempDir(), "restored")
	Check(errors.Join(offsite.Restore(ctx, bucket, dir, time.Time{}, nil), bucket.Close()))
	WantBodies(t, Drain(Must(Open(t, dir, nil).Queue("q"))), append(sent[1:], "last")...)
}
