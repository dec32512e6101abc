package files

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/connect/internal/pause"
	"github.com/millrace/millrace/internal/vfs"
)

// inbox is a source's folder.
//
// A file is claimed before it is read, by a durable rename to
// ".taking-<number>-<random>-<name>". A position names the claim, so it can never be
// applied to a later file of the same name. A claim is retired durably before anything of
// the next is stored, so of any claim but the position's, no more has been stored than the
// history says.
type inbox struct {
	Source
	disk    vfs.FS
	history *history

	claims   []string         // left by an earlier reader, in order
	claimed  uint64           // the number of the newest claim
	finished []string         // to be claimed, in order
	sizes    map[string]int64 // at the last look
	looked   time.Time
}

var claimName = regexp.MustCompile(`(?s)^\.taking-(\d{12})-([A-Z2-7]{16})-(.+)$`)

// maxNameBytes leaves room for the rest of a claim, where names are limited to 255 bytes.
const maxNameBytes = 215

func originalName(claim string) string { return claimName.FindStringSubmatch(claim)[3] }

func claimNumber(claim string) uint64 {
	n, _ := strconv.ParseUint(claimName.FindStringSubmatch(claim)[1], 10, 64) // 12 digits always fit
	return n
}

func (in *inbox) path(name string) string { return filepath.Join(in.Dir, name) }

// resume finds the claims that are left, and puts the one that was begun first.
func (in *inbox) resume(begun string) error {
	// The last reader may have been killed between a rename and its flush.
	if err := in.disk.SyncDir(in.Dir); err != nil {
		return err
	}
	entries, err := in.disk.List(in.Dir)
	for _, entry := range entries {
		if claimName.MatchString(entry.Name) {
			in.claimed = max(in.claimed, claimNumber(entry.Name))
			if entry.Name == begun {
				in.claims = slices.Insert(in.claims, 0, begun)
			} else {
				in.claims = append(in.claims, entry.Name)
			}
		}
	}
	return err
}

// next waits for a file, and returns its claim.
func (in *inbox) next(ctx context.Context) (claim string, err error) {
	for claim == "" && err == nil {
		switch {
		case len(in.claims) > 0:
			claim, in.claims = in.claims[0], in.claims[1:]
		case len(in.finished) > 0:
			claim, err = in.claim(in.finished[0])
			in.finished = in.finished[1:]
		default:
			err = in.look(ctx)
		}
	}
	return claim, err
}

// look lists the folder, one Poll after the last time. A file that is still growing holds
// back those after it.
func (in *inbox) look(ctx context.Context) error {
	if !in.looked.IsZero() {
		if err := pause.For(ctx, in.Poll-time.Since(in.looked)); err != nil {
			return err
		}
	}
	entries, err := in.disk.List(in.Dir)
	if err != nil {
		return err
	}
	sizes, steady := map[string]int64{}, true
	for _, entry := range entries {
		if !in.matches(entry.Name) || entry.IsDir || entry.Size == 0 || strings.HasPrefix(entry.Name, ".") {
			continue
		}
		if steady = steady && in.sizes[entry.Name] == entry.Size; steady {
			in.finished = append(in.finished, entry.Name)
		} else {
			sizes[entry.Name] = entry.Size
		}
	}
	in.sizes, in.looked = sizes, time.Now()
	in.claims, err = in.history.review(entries)
	return err
}

func (in *inbox) matches(name string) bool {
	if in.Pattern == "" {
		return strings.HasSuffix(strings.TrimSuffix(strings.ToLower(name), ".gz"), ".jsonl")
	}
	matches, _ := filepath.Match(in.Pattern, name) // Open has checked the pattern
	return matches
}

// claim returns "" if there turns out to be no such file.
func (in *inbox) claim(name string) (string, error) {
	in.claimed++
	short := name
	if len(short) > maxNameBytes {
		short = strings.ToValidUTF8(name[:maxNameBytes], "_")
	}
	claim := fmt.Sprintf(".taking-%012d-%.16s-%s", in.claimed, rand.Text(), short)
	info, err := in.disk.Stat(in.path(name)) // it may be a link to a folder, or to nothing
	if err == nil && !info.IsDir {
		err = in.disk.Rename(in.path(name), in.path(claim))
	}
	switch {
	case info.IsDir || errors.Is(err, fs.ErrNotExist):
		return "", nil
	case err != nil:
		return "", err
	}
	return claim, in.disk.SyncDir(in.Dir)
}
