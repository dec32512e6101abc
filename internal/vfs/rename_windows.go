package vfs

import (
	"cmp"
	"os"

	"golang.org/x/sys/windows"
)

// rename returns once the new name is on the disk. Windows cannot flush a directory, and
// os.Rename does not ask for the move to be written through.
func rename(from, to string) error {
	oldName, oldErr := windows.UTF16PtrFromString(from)
	newName, newErr := windows.UTF16PtrFromString(to)
	err := cmp.Or(oldErr, newErr)
	if err == nil {
		err = windows.MoveFileEx(oldName, newName, windows.MOVEFILE_REPLACE_EXISTING|windows.MOVEFILE_WRITE_THROUGH)
	}
	if err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}
