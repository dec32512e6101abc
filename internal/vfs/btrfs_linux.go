package vfs

import (
	"math"
	"os"

	"golang.org/x/sys/unix"
)

func isBtrfs(fs *unix.Statfs_t) bool { return uint32(fs.Type) == unix.BTRFS_SUPER_MAGIC }

// overwriteInPlace is chattr +C for an empty file. Without it btrfs needs free space for every
// overwrite, even of space that has been set aside. Other file systems refuse it, or need none.
func overwriteInPlace(file *os.File) {
	const noCopyOnWrite = 0x00800000 // FS_NOCOW_FL
	_ = control(file, "ioctl", func(fd int) error {
		var fs unix.Statfs_t
		if err := unix.Fstatfs(fd, &fs); err != nil || !isBtrfs(&fs) {
			return err
		}
		return unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, noCopyOnWrite)
	})
}

// metadataRoom is what btrfs is left for its own records. Without room for those it can neither
// overwrite a file nor shorten one, so the reserve would be of no use.
const metadataRoom = 8 << 20

// shortageIn returns nil unless dir is on a file system that must not be filled.
func shortageIn(dir string) shortage {
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil || !isBtrfs(&fs) {
		return nil
	}
	measure := func(more int64) int64 {
		if unix.Statfs(dir, &fs) != nil {
			return 0
		}
		return more + metadataRoom - int64(min(fs.Bavail*uint64(fs.Bsize), math.MaxInt64/2))
	}
	// Space that is taken or freed may not count before btrfs commits, so near the end it is made to.
	peak, taken := int64(math.MaxInt64), int64(0) // since then
	return func(held, more int64) int64 {
		short := measure(more)
		if peak = max(peak, held); short > 0 && peak-held >= minRelease || taken > metadataRoom/8 && short+taken > 0 {
			if d, err := os.Open(dir); err == nil {
				_ = control(d, "syncfs", unix.Syncfs) // the measure stays as it was
				_ = d.Close()
			}
			short, peak, taken = measure(more), held, 0
		}
		taken += max(min(more, more-short), 0)
		return short
	}
}
