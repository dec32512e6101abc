package topics

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// publishVersion gives each of 100 keys a record whose body is the version.
func (r *rig) publishVersion(version int) {
	var msgs []millrace.Message
	for _, key := range kit.Numbered("k", 100) {
		msgs = append(msgs, keyed(key, fmt.Sprint(version)))
	}
	r.publish(msgs...)
}

func (r *rig) wantVersions(records []millrace.Record, want ...string) {
	r.t.Helper()
	got := map[string][]string{}
	for _, record := range records {
		got[record.Key] = append(got[record.Key], string(record.Body))
	}
	for _, key := range kit.Numbered("k", 100) {
		kit.WantBodies(r.t, got[key], want...)
	}
}

func TestAKeysRecordsAreReadInOrderAcrossAddedPartitions(t *testing.T) {
	for _, indexed := range []bool{false, true} {
		everywhere(t, func(t *testing.T, r *rig) {
			r.declare(millrace.TopicConfig{Partitions: 4, IndexKeys: indexed})
			for version, more := range []int{2, 2, 5} { // some keys come back to their first partition
				r.publishVersion(version)
				kit.Check(r.topic().AddPartitions(r.ctx, more))
			}
			r.publishVersion(3)
			r.acrossRestarts(func() {
				r.wantVersions(r.records(millrace.ReadOptions{}), "0", "1", "2", "3")
				for _, key := range kit.Numbered("k", 100) {
					r.wantRead(millrace.ReadOptions{Key: key}, "0", "1", "2", "3")
				}
			})
		})
	}
}

func TestAReaderThatFollowsKeepsAKeysOrderAcrossAddedPartitions(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		topic := r.declare(millrace.TopicConfig{Partitions: 4})
		r.publishVersion(0)
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		var got []millrace.Record
		for record, err := range topic.Read(ctx, millrace.ReadOptions{Follow: true}) {
			if errors.Is(err, context.Canceled) {
				break
			}
			switch got = append(got, kit.Must(record, err)); len(got) {
			case 1, 300: // in the backlog, and after it
				r.publishVersion(1 + len(got)/150)
				kit.Check(topic.AddPartitions(r.ctx, 3))
				r.publishVersion(2 + len(got)/150)
			case 500:
				cancel()
			}
		}
		r.wantVersions(got, "0", "1", "2", "3", "4")
	})
}

func TestCompactionRemovesWhatWasReplacedInAnotherPartition(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		topic := r.declare(millrace.TopicConfig{Partitions: 4, Compact: true})
		r.publishVersion(0)
		begun := topic.Read(r.ctx, millrace.ReadOptions{})
		kit.Check(topic.AddPartitions(r.ctx, 2))
		r.publishVersion(1)
		kit.Check(topic.Compact(r.ctx))

		var got []millrace.Record
		for record, err := range begun {
			got = append(got, kit.Must(record, err))
		}
		r.wantVersions(got, "1")
		r.acrossRestarts(func() { r.wantVersions(r.records(millrace.ReadOptions{}), "1") })
		kit.WantEqual(t, r.info().Compacted, 100)
	})
}

func TestCompactionKeepsTheKeysOfEachPartitionThatWasChosen(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		topic := r.declare(millrace.TopicConfig{Partitions: 2, Compact: true})
		for partition := range 3 {
			if partition == 2 {
				kit.Check(topic.AddPartitions(r.ctx, 1))
			}
			for _, key := range kit.Numbered("k", 100) {
				kit.Must(topic.AppendTo(r.ctx, partition, keyed(key, "kept")))
			}
		}
		kit.Check(topic.Compact(r.ctx))
		r.wantVersions(r.records(millrace.ReadOptions{}), "kept", "kept", "kept")
	})
}
