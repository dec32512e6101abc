package stream

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace"
)

// source is a topic that a job reads.
type source struct {
	topic   *millrace.Topic
	decode  func(*poll)   // sets the poll's stamps, and its take
	erasers []func(label) // the ends that take its tombstones
	timed   bool          // it feeds a timed step, so its partitions have clocks
	fills   bool          // it feeds a table
}

// poll is records of one partition that were fetched together.
type poll struct {
	from    *partition
	records []millrace.Record
	stamps  []stamp           // one for each record
	take    func(i int) error // passes a record through the steps

	lastTaken int // scratch for input.commit
}

// stamp is a record's times, in Unix nanoseconds.
type stamp struct {
	event    int64 // never, if the record has no time that the job can use
	appended int64
	bound    int64 // the earlier of appended and the record's HeaderWatermark
}

// progress is how far the record shows event time to have come. A record cannot speak
// for a time after it was appended, so a producer whose clock is fast makes no other late.
func (s *stamp) progress() int64 { return min(s.event, s.bound) }

func (s *stamp) compare(other *stamp) int {
	if a, b := s.progress(), other.progress(); a != b {
		return cmp.Compare(a, b)
	}
	return cmp.Or(cmp.Compare(s.event, other.event), cmp.Compare(s.appended, other.appended))
}

func stampOf(r *millrace.Record, event time.Time) stamp {
	appended := r.Appended().UnixNano()
	s := stamp{event: never, appended: appended, bound: appended}
	if usable(event) {
		s.event = event.UnixNano()
	}
	if text, ok := r.Headers[HeaderWatermark]; ok {
		if t, err := time.Parse(time.RFC3339Nano, text); err == nil && usable(t) {
			s.bound = min(s.bound, t.UnixNano())
		}
	}
	return s
}

// From returns the records of a topic, each partition's in order. A job reads a topic once.
//
// A tombstone has no value. It skips the steps that keep its key and keep no state, to
// reach [Stream.To] and [Stream.ToTable]. If it can reach neither, it is set aside.
func From[T any](j *Job, topic *millrace.Topic, codec Codec[T]) *Stream[T] {
	return FromTimed(j, topic, codec, nil)
}

// FromTimed is [From] for records whose event time is in the body.
func FromTimed[T any](j *Job, topic *millrace.Topic, codec Codec[T], timeOf func(T) time.Time) *Stream[T] {
	j.require(codec.Decode != nil, "From needs a codec")
	j.require(topic != nil, "From needs a topic")
	j.require(!slices.ContainsFunc(j.sources, func(s *source) bool { return s.topic == topic }), "a topic is read twice; use its one stream twice")
	if j.mistake == nil {
		own, err := j.broker.Topic(topic.Name())
		j.require(err != nil || own == topic, "a topic belongs to another broker, or has been deleted")
	}
	from := &source{topic: topic}
	j.sources = append(j.sources, from)
	out := &Stream[T]{lineage: lineage{job: j, sources: []*source{from}, keyedBy: []*source{from}}, codec: codec}
	from.decode = (&decoder[T]{from, out, timeOf}).decodePoll
	return out
}

// decoder turns the records of a source into the values of its stream. It does so before
// their transaction, because their times decide the order in which they are taken.
type decoder[T any] struct {
	*source
	out    *Stream[T]
	timeOf func(T) time.Time // nil: the record's Time
}

type decoded[T any] struct {
	value T
	time  time.Time
	err   error // an *unusableRecord, or a panic
}

// unusableRecord is why a record is set aside before it reaches any step.
type unusableRecord struct{ reason, cause string }

func (u *unusableRecord) Error() string { return u.cause }

func (d *decoder[T]) decodePoll(p *poll) {
	values := make([]decoded[T], len(p.records))
	p.stamps = make([]stamp, len(p.records))
	for i := range p.records {
		r, v := &p.records[i], &values[i]
		v.err = d.decodeRecord(r, v)
		// A record that moves no clock must not hold the place of those behind it either.
		if p.stamps[i] = stampOf(r, v.time); v.err != nil || r.Tombstone && d.timed {
			p.stamps[i].event = never
		}
	}
	p.take = func(i int) error {
		b, r, v := &d.out.job.batch, &p.records[i], &values[i]
		if u, ok := v.err.(*unusableRecord); ok { //nolint:errorlint // it is never wrapped
			b.setAside(u.reason, u.cause)
			return nil
		} else if v.err != nil {
			return v.err
		} else if r.Tombstone {
			d.erase(b, label{r.Key, r.Time})
			return nil
		}
		return d.out.emit(label{r.Key, v.time}, v.value)
	}
}

func (d *decoder[T]) decodeRecord(r *millrace.Record, v *decoded[T]) (err error) {
	defer recoverInto(&err)
	if v.time = r.Time; r.Tombstone {
		return nil
	}
	if v.value, err = d.out.codec.Decode(r.Body); err != nil {
		return &unusableRecord{ReasonUndecodable, err.Error()}
	}
	if d.timeOf != nil {
		v.time = d.timeOf(v.value)
	}
	if !d.timed {
		return nil
	} else if !usable(v.time) {
		return &unusableRecord{ReasonBadTime, fmt.Sprintf("its time, %v, is %s", v.time, unusable)}
	}
	ahead, limit := time.Duration(v.time.UnixNano()-r.Appended().UnixNano()), d.out.job.config.MaxAhead
	if ahead > limit {
		return &unusableRecord{ReasonBadTime, fmt.Sprintf("its time, %v, is %v after it was appended, and MaxAhead is %v", v.time, ahead, limit)}
	}
	return nil
}

func (s *source) erase(b *batch, at label) {
	if len(s.erasers) == 0 {
		b.setAside(ReasonTombstone, "the job has no use for a tombstone of this topic")
	}
	for _, erase := range s.erasers {
		erase(at)
	}
}
