package kit

import (
	"archive/zip"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

// IsNewFixture reports whether a test is to write its fixture of stored data: that is missing, and
// MILLRACE_NEW_FIXTURES is set. One that exists is never written again.
func IsNewFixture(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist) && os.Getenv("MILLRACE_NEW_FIXTURES") != ""
}

// ZippedFixture returns a directory with the files of an archive. If that is new, it is first made of the
// directory that write returns.
func ZippedFixture(t *testing.T, path string, write func() string) string {
	if IsNewFixture(path) {
		var archive bytes.Buffer
		w := zip.NewWriter(&archive)
		Check(errors.Join(w.AddFS(os.DirFS(write())), w.Close(), os.MkdirAll(filepath.Dir(path), 0o755)))
		Check(os.WriteFile(path, archive.Bytes(), 0o644))
	}
	archive, dir := Must(zip.OpenReader(path)), t.TempDir()
	Check(errors.Join(os.CopyFS(dir, archive), archive.Close()))
	return dir
}
