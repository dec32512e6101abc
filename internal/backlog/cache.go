package backlog

// Common is what the backlogs of one broker share. The zero value is ready.
type Common struct {
	heldTurns    int64
	freeMessages pool[Message]
	freeLocks    pool[memoryLock]

	cached     []*Log // those whose cursor holds a stored block, oldest first
	blockBytes int64

	wasteful map[*Backlog]bool // those with segments that are mostly settled, and not worth copying down yet
}

// NewMessage returns a blank one.
func (s *Common) NewMessage() *Message { return s.freeMessages.get() }

// BlockBytes is the memory of the stored blocks that queues have read.
func (s *Common) BlockBytes() int64 { return s.blockBytes }

// cacheBlock counts the block of a log's cursor, and unloads the oldest ones when there
// are too many.
func (s *Common) cacheBlock(l *Log) {
	if l.blockBytes == 0 {
		s.cached = append(s.cached, l)
	}
	size := l.cursor.Bytes() + 1
	s.blockBytes, l.blockBytes = s.blockBytes+size-l.blockBytes, size
	for s.blockBytes > l.backlog.Core().Sizes().BlockCache && len(s.cached) > 1 {
		oldest := s.cached[0]
		if s.cached = s.cached[1:]; oldest == l {
			s.cached = append(s.cached, l)
			continue
		}
		oldest.cursor.Unload()
		oldest.reader = nil
		s.blockBytes, oldest.blockBytes = s.blockBytes-oldest.blockBytes, 0
	}
}

// Unload lets go of the block of a log's cursor.
func (l *Log) Unload() {
	if l.cursor.Unload(); l.blockBytes > 1 {
		l.backlog.common.blockBytes, l.blockBytes = l.backlog.common.blockBytes-l.blockBytes+1, 1
	}
}

// pool is a list of values to use again.
type pool[T any] []*T

// maxPooled bounds each pool. The collector has the rest.
const maxPooled = 8192

func (p *pool[T]) get() *T {
	n := len(*p) - 1
	if n < 0 {
		return new(T)
	}
	v := (*p)[n]
	*p = (*p)[:n]
	return v
}

func (p *pool[T]) put(v *T) {
	if len(*p) < maxPooled {
		*p = append(*p, v)
	}
}
