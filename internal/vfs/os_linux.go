package vfs

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// syncData leaves out the file's times, so flushing an overwrite changes no
// metadata.
func syncData(file *os.File) error {
	return control(file, "fdatasync", syscall.Fdatasync)
}

func allocate(file *os.File, from, to int64) error {
	err := control(file, "fallocate", func(fd int) error {
		return syscall.Fallocate(fd, 0, from, to-from)
	})
	if errors.Is(err, errors.ErrUnsupported) {
		return writeZeros(file, from, to)
	}
	return err
}

// writeUncached writes as much of p as the file system will take with O_DIRECT, which
// may be none.
func writeUncached(file *os.File, p []byte, off int64) (n int, err error) {
	setFlags := func(flags int) error {
		return control(file, "fcntl", func(fd int) error {
			_, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags)
			return err
		})
	}
	if setFlags(unix.O_DIRECT) != nil {
		return 0, nil
	}
	n, err = file.WriteAt(p, off)
	if errors.Is(err, syscall.EINVAL) { // it wants another alignment
		err = nil
	}
	return n, errors.Join(err, setFlags(0))
}

// control makes a system call on the file, which cannot be closed meanwhile.
func control(file *os.File, op string, call func(fd int) error) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return pathError(op, file.Name(), err)
	}
	var callErr error
	err = conn.Control(func(fd uintptr) {
		for callErr = call(int(fd)); errors.Is(callErr, syscall.EINTR); {
			callErr = call(int(fd))
		}
	})
	if err != nil {
		callErr = os.ErrClosed // the one way for Control to fail
	}
	return pathError(op, file.Name(), callErr)
}
