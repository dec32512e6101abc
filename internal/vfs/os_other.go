//go:build !linux

package vfs

import "os"

// syncData is F_FULLFSYNC on macOS, where plain fsync stops at the drive's cache.
func syncData(file *os.File) error { return file.Sync() }

func allocate(file *os.File, from, to int64) error { return writeZeros(file, from, to) }

func writeUncached(*os.File, []byte, int64) (int, error) { return 0, nil }

func overwriteInPlace(*os.File) {}

func shortageIn(string) shortage { return nil }
