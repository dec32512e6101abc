package log

import (
	"slices"

	"github.com/millrace/millrace/segment"
)

// prefetcher reads and verifies the blocks ahead of a reader that is going through
// a segment in order, on another processor. It only ever saves time: whatever it
// could not read, the reader reads for itself, and reports.
type prefetcher struct {
	disk   *Disk   // set while it holds one of the disk's maxPrefetchers permits
	spans  []*span // in order; the first may be partly used
	used   []*span // their records may still be in use
	spare  []*span
	next   int64 // the offset after the last block given
	streak int   // blocks given in order

	unread  chan *span    // for the helper, or for the reader when it would otherwise wait
	helping chan struct{} // held while the helper runs
}

// span is adjacent blocks, read with one call.
type span struct {
	log       *Log
	segment   Segment
	blockRefs []blockRef
	size      int
	used      int

	read    chan struct{}   // closed once blocks is complete
	blocks  []segment.Block // for the first of blockRefs, up to one that failed
	data    []byte
	scratch [blocksInSpan][]byte
}

const (
	blocksInSpan = 8
	maxSpanBytes = 1 << 20
	spansAhead   = 5
	maxIdleSpans = 8 // the collector has any more

	// At most this many readers of a disk prefetch at once, which bounds the memory.
	maxPrefetchers = 2
)

// take returns the block that begins at offset, if it has been prefetched.
func (p *prefetcher) take(s Segment, offset int64) (b segment.Block, ok bool) {
	if len(p.spans) > 0 && p.spans[0].used == len(p.spans[0].blockRefs) {
		if len(p.used)+len(p.spare) < maxIdleSpans {
			p.used = append(p.used, p.spans[0])
		}
		p.spans = slices.Delete(p.spans, 0, 1)
	}
	if len(p.spans) == 0 {
		return b, false
	}
	sp := p.spans[0]
	if sp.used == 0 {
		p.await(sp)
	}
	if sp.segment.ID != s.ID || sp.used == len(sp.blocks) || sp.blocks[sp.used].First != offset {
		p.abandon()
		return b, false
	}
	sp.used++
	return sp.blocks[sp.used-1], true
}

// await reads other spans until sp is ready. Waking a processor takes about as long as
// reading a span, so neither the reader nor the helper sleeps while there is one to read.
func (p *prefetcher) await(sp *span) {
	for {
		select {
		case <-sp.read:
			return
		default:
		}
		if !loadNext(p.unread) {
			<-sp.read
		}
	}
}

func loadNext(unread <-chan *span) bool {
	select {
	case sp := <-unread:
		sp.load()
		return true
	default:
		return false
	}
}

func (p *prefetcher) abandon() {
	p.spans, p.streak = nil, 0
	for {
		select {
		case <-p.unread:
		default:
			return
		}
	}
}

// gave notes a block that the reader has been given, and reads on from it.
func (p *prefetcher) gave(l *Log, s Segment, b segment.Block) {
	if b.First != p.next {
		p.streak = 0
	}
	p.next, p.streak = b.End, p.streak+1
	if p.streak < blocksInSpan || s.Inline || !p.admit(l.disk) {
		return
	}
	for from := b.End; len(p.spans) < spansAhead; {
		if n := len(p.spans); n > 0 {
			from = p.spans[n-1].blockRefs[len(p.spans[n-1].blockRefs)-1].End
		}
		if from >= s.End || !p.begin(l, s, from) {
			return
		}
	}
}

func (p *prefetcher) admit(d *Disk) bool {
	if p.disk != nil {
		return true
	}
	if d.prefetchers.Add(1) > maxPrefetchers {
		d.prefetchers.Add(-1)
		return false
	}
	p.disk, p.unread, p.helping = d, make(chan *span, spansAhead), make(chan struct{}, 1)
	return true
}

func (p *prefetcher) begin(l *Log, s Segment, from int64) bool {
	sp := new(span)
	if n := len(p.spare); n > 0 {
		sp, p.spare = p.spare[n-1], p.spare[:n-1]
	}
	sp.log, sp.segment, sp.blockRefs, sp.blocks, sp.used = l, s, sp.blockRefs[:0], sp.blocks[:0], 0
	size := int64(0)
	err := l.disk.blockRefs(s.ID, from, func(at blockRef) bool {
		if len(sp.blockRefs) > 0 && at.at < sp.blockRefs[0].at+size || at.Bytes <= 0 {
			return false
		}
		end := at.Bytes
		if len(sp.blockRefs) > 0 {
			end += at.at - sp.blockRefs[0].at
		}
		if end < 0 || end > maxSpanBytes {
			return false
		}
		sp.blockRefs, size = append(sp.blockRefs, at), end
		return len(sp.blockRefs) < blocksInSpan
	})
	if err != nil || len(sp.blockRefs) == 0 {
		return false
	}
	p.spans, sp.size, sp.read = append(p.spans, sp), int(size), make(chan struct{})
	p.unread <- sp
	select {
	case p.helping <- struct{}{}:
		l.disk.helpers.RLock()
		go l.disk.help(p.unread, p.helping)
	default:
	}
	return true
}

func (d *Disk) help(unread <-chan *span, helping <-chan struct{}) {
	defer d.helpers.RUnlock()
	for loadNext(unread) {
	}
	<-helping
}

func (sp *span) load() {
	defer close(sp.read)
	sp.data = slices.Grow(sp.data[:0], sp.size)[:sp.size]
	if n, _ := sp.log.disk.readAt(sp.segment, sp.data, sp.blockRefs[0].at); n < sp.size {
		return
	}
	for i, at := range sp.blockRefs {
		b, err := at.decode(sp.log, sp.data[at.at-sp.blockRefs[0].at:][:at.Bytes], &sp.scratch[i])
		if err != nil || len(b.Records) > maxSpanBytes {
			sp.scratch[i] = nil
			return
		}
		sp.blocks = append(sp.blocks, b)
	}
}

// Recycle lets Load overwrite what it has given, but for the latest block.
func (r *Reader) Recycle() {
	p := &r.prefetcher
	p.spare = append(p.spare, p.used...)
	clear(p.used)
	p.used = p.used[:0]
}

// Rest frees what the reader has prefetched, and lets another reader prefetch. The
// helper ends with the span that it is reading.
func (r *Reader) Rest() {
	if p := &r.prefetcher; p.disk != nil {
		p.abandon()
		p.disk.prefetchers.Add(-1)
		*p = prefetcher{}
	}
}
