package docs_test

import (
	"go/build"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/kit"
)

// The first table of packages in architecture.md is the order in which the engine's
// packages may import each other. Those of the second import none of them.
func TestImportsRunOneWay(t *testing.T) {
	text := string(kit.Must(os.ReadFile(filepath.Join(root, "docs", "architecture.md"))))
	_, text, _ = strings.Cut(text, "## Packages")
	text, _, _ = strings.Cut(text, "\n## ")
	engine, below, _ := strings.Cut(text, "They stand on these")
	names := func(table string) (all []string) {
		for _, cell := range regexp.MustCompile("(?m)^\\| `(.*?)` \\|").FindAllStringSubmatch(table, -1) {
			all = append(all, strings.Split(cell[1], "`, `")...)
		}
		return all
	}
	layers := names(engine)
	if len(layers) == 0 || len(names(below)) == 0 {
		t.Fatal("found no packages")
	}
	for i, name := range slices.Concat(layers, names(below)) {
		for _, imported := range kit.Must(build.ImportDir(filepath.Join(root, "internal", name), 0)).Imports {
			if strings.Contains(imported, "millrace/internal/") && slices.Contains(layers[:min(i, len(layers))], path.Base(imported)) {
				t.Errorf("%s imports %s, which stands above it", name, imported)
			}
		}
	}
}
