package faultfs

import "bytes"

// Halt is Freeze that also disconnects mapped memory from its files. A successor has
// what was mapped at this moment, and nothing that the process stores while it is
// being stopped. The process may be running.
func (f *FS) Halt() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dead = true
	f.root.disconnect()
}

func (n *inode) disconnect() {
	if n.mapped != nil {
		n.mapped = snapshot(n.mapped)
	}
	for _, child := range n.entries {
		child.disconnect()
	}
}

// snapshot copies memory that other goroutines may be storing to. Two passes that
// agree show it as it was at the moment between them.
func snapshot(memory []byte) []byte {
	previous, latest := make([]byte, len(memory)), make([]byte, len(memory))
	copyRacing(previous, memory)
	for copyRacing(latest, memory); !bytes.Equal(previous, latest); copyRacing(latest, memory) {
		previous, latest = latest, previous
	}
	return latest
}

// copyRacing reads as the kernel does, without regard to the process's locks. The race
// detector would see the built-in copy.
//
//go:norace
//go:noinline
func copyRacing(dst, src []byte) {
	for i := range src { //nolint:staticcheck // see above
		dst[i] = src[i]
	}
}
