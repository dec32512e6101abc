package faults

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// usedDirectory returns a real directory, with every kind of file that a broker makes.
func usedDirectory(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "broker")
	b := kit.Open(t, dir, nil)
	kit.Check(kit.Must(b.DeclareQueue("jobs", millrace.QueueConfig{})).Publish(t.Context(), batch(0, 200, 1000)...))
	kit.Check(b.Close())
	return dir
}

func walk(dir string, visit func(name string, info fs.FileInfo)) {
	kit.Check(filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		if err == nil {
			visit(name, info)
		}
		return err
	}))
}

func snapshot(dir string) map[string]string {
	files := map[string]string{}
	walk(dir, func(name string, info fs.FileInfo) {
		if files[name] = fmt.Sprint(info.Mode()); !info.IsDir() {
			files[name] += info.ModTime().String() + string(kit.Must(os.ReadFile(name)))
		}
	})
	return files
}

func TestSecondOpenIsLocked(t *testing.T) {
	dir := usedDirectory(t)
	first := kit.Open(t, dir, nil)
	t.Chdir(filepath.Dir(dir))
	spellings := []string{dir, "broker", "./broker/", filepath.Join(dir, "segments") + "/.."}
	if runtime.GOOS != "windows" { // where a link takes a privilege
		kit.Check(os.Symlink(dir, "link"))
		spellings = append(spellings, "link")
	}
	for _, spelling := range spellings {
		kit.WantErr(t, second(millrace.Open(spelling, nil)), millrace.ErrLocked)
	}
	kit.Check(first.Close())
	last := kit.Open(t, spellings[len(spellings)-1], nil)
	kit.WantEqual(t, len(kit.Drain(kit.Must(last.Queue("jobs")))), 200)
}

func TestRefusedDirectoryIsLeftAsItWas(t *testing.T) {
	for _, c := range []struct {
		name, dir, file, text string
		want                  error
	}{
		{"other files", t.TempDir(), "notes.txt", "mine", millrace.ErrInvalid},
		{"another program's FORMAT", t.TempDir(), "FORMAT", "mine", millrace.ErrInvalid},
		{"a newer format", usedDirectory(t), "FORMAT", "millrace format 3\n", millrace.ErrConflict},
	} {
		t.Run(c.name, func(t *testing.T) {
			kit.Check(os.WriteFile(filepath.Join(c.dir, c.file), []byte(c.text), 0o600))
			before := snapshot(c.dir)
			kit.WantErr(t, second(millrace.Open(c.dir, nil)), c.want)
			kit.WantEqual(t, maps.Equal(snapshot(c.dir), before), true)
		})
	}
}

func TestFilesAreForTheirOwner(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no permission bits")
	}
	dir, backup := usedDirectory(t), filepath.Join(t.TempDir(), "backup")
	b := kit.Open(t, dir, nil)
	kit.Check(b.Backup(t.Context(), backup, nil))
	kit.Check(b.Close())
	for _, dir := range []string{dir, backup} {
		walk(dir, func(name string, info fs.FileInfo) {
			if info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s has mode %v", name, info.Mode())
			}
		})
	}
}
