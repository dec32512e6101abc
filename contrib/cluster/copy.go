package cluster

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/contrib/cluster/internal/link"
	"github.com/millrace/millrace/replica"
	"github.com/millrace/millrace/segment"
)

// A node asks for a copy of a broker with the least sequence number, a u64, that will do.
// Each frame of the answer begins with one of these.
const (
	copyFile    = 'f' // size u64, name; the frames of its contents follow
	copyBytes   = 'b'
	copyKey     = 'k' // length u32, key, value
	copyEnd     = 'e'
	copyFailure = 'x' // text
)

// copyBroker replaces the closed broker with a copy of another node's, the leader's if it can.
func (in *instance) copyBroker(ctx context.Context, sequence uint64) error {
	var sources []hello
	in.step(func() {
		for id, p := range in.peers {
			if id == in.leader {
				sources = slices.Insert(sources, 0, p.hello)
			} else if p.fit(in.cfg.silence()) {
				sources = append(sources, p.hello)
			}
		}
	})
	err := errors.New("no other node has a copy of the broker to give")
	for _, source := range sources {
		if err = in.copyFrom(ctx, source, sequence); err == nil {
			return in.dir.replaceBroker()
		}
		err = fmt.Errorf("copy the broker of node %q: %w", source.Name, err)
	}
	return err
}

func (in *instance) copyFrom(ctx context.Context, source hello, sequence uint64) error {
	if err := in.dir.finishReplacing(); err != nil {
		return err
	}
	l, _, err := in.dial(ctx, source.Name, source.Address, forCopy)
	if err != nil {
		return err
	}
	defer l.Close()
	if err := l.Send(ctx, le.AppendUint64(nil, sequence)); err != nil {
		return err
	}
	return replica.Install(in.dir.incoming(), func(to replica.Target) error {
		return loadCopy(to, func() ([]byte, error) { return l.Receive(maxCallBytes) })
	}, nil)
}

// copyTarget is a [replica.Target].
type copyTarget interface {
	WriteFile(name string, contents io.Reader) error
	Set(key string, value []byte) error
}

// loadCopy returns nil only for a whole copy.
func loadCopy(to copyTarget, receive func() ([]byte, error)) error {
	for {
		frame, err := receive()
		if err != nil {
			return err
		}
		switch kind, rest := frame[0], frame[1:]; {
		case kind == copyFile && len(rest) > 8:
			err = to.WriteFile(string(rest[8:]), &fileReader{receive: receive, left: le.Uint64(rest)})
		case kind == copyKey && len(rest) >= 4 && uint64(le.Uint32(rest)) <= uint64(len(rest)-4):
			end := 4 + int(le.Uint32(rest))
			err = to.Set(string(rest[4:end]), rest[end:])
		case kind == copyEnd:
			return nil
		default:
			err = unexpected(frame)
		}
		if err != nil {
			return err
		}
	}
}

func unexpected(frame []byte) error {
	if frame[0] == copyFailure {
		return fmt.Errorf("%.1000s", frame[1:])
	}
	return errMalformed
}

// fileReader reads the frames of one file.
type fileReader struct {
	receive func() ([]byte, error)
	left    uint64
	frame   bytes.Reader
}

func (r *fileReader) Read(p []byte) (int, error) {
	for r.frame.Len() == 0 && r.left > 0 {
		frame, err := r.receive()
		if errors.Is(err, io.EOF) {
			return 0, io.ErrUnexpectedEOF
		} else if err != nil {
			return 0, err
		} else if frame[0] != copyBytes || uint64(len(frame)-1) > r.left {
			return 0, unexpected(frame)
		}
		r.left -= uint64(len(frame) - 1)
		r.frame.Reset(frame[1:])
	}
	return r.frame.Read(p)
}

func (in *instance) serveCopy(l *link.Link) {
	frame, err := l.Receive(8)
	if err != nil || len(frame) != 8 {
		return
	}
	in.group.Go(func() { _, _ = l.Receive(0) }) // it ends the link when the other node does, or goes silent
	err = errors.New("its broker is not open")
	in.borrow(func(t *tenure) {
		ctx, cancel := untilEither(t.ctx, l.Context())
		defer cancel()
		err = sendCopy(ctx, l, t.broker, le.Uint64(frame))
	})
	if errors.Is(err, millrace.ErrCorrupt) {
		in.warn("millrace found a cluster node's broker damaged while copying it", err)
		in.update(func() {
			if in.successor() != 0 {
				in.damage = err
			}
		})
		signal(in.keeper.wake)
	}
	last := []byte{copyEnd}
	if err != nil {
		last = append([]byte{copyFailure}, err.Error()...)
	}
	if l.Send(l.Context(), last) == nil {
		<-l.Context().Done()
	}
}

func sendCopy(ctx context.Context, l *link.Link, b *millrace.Broker, sequence uint64) (err error) {
	s, err := replica.TakeSnapshot(ctx, b)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if s.Sequence < sequence {
		return fmt.Errorf("it has reached only entry %d of %d", s.Sequence, sequence)
	}
	send := func(parts ...[]byte) error { return cmp.Or(ctx.Err(), l.Send(ctx, parts...)) }
	buffer := make([]byte, 256<<10)
	for _, f := range s.Files {
		if err := s.Read(f, func(contents *io.SectionReader) error {
			for _, err := range segment.Blocks(contents, f.Size) { // so that damage does not spread
				if err != nil {
					return fmt.Errorf("%w: %s: %w", millrace.ErrCorrupt, f.Name, err)
				}
			}
			err := send(le.AppendUint64([]byte{copyFile}, uint64(f.Size)), []byte(f.Name))
			for left := f.Size; left > 0 && err == nil; left -= int64(len(buffer)) {
				part := buffer[:min(left, int64(len(buffer)))]
				if _, err = io.ReadFull(contents, part); err == nil {
					err = send([]byte{copyBytes}, part)
				}
			}
			return err
		}); errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("%w: %w", millrace.ErrCorrupt, err)
		} else if err != nil {
			return err
		}
	}
	return s.Keys(func(key string, value []byte) error {
		return send(le.AppendUint32([]byte{copyKey}, uint32(len(key))), []byte(key), value)
	})
}
