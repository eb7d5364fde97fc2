package baseline

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// A git index is one file that lists every path, so both sides change it all the time. If
// Sync left the session's as it leaves other conflicts, commands would have an old index
// beside the host's new HEAD, and their next commit would undo the host's.

// isGitIndex reports whether a path is the index of a repository in the workspace. In the
// copy of a git directory that lies outside it, a path starts at that directory.
func isGitIndex(name string) bool {
	top, _, _ := strings.Cut(name, "/")
	return path.Base(name) == "index" && (strings.Contains("/"+name, "/.git/") || top == "index" || top == "worktrees" || top == "modules")
}

// indexUntouched reports whether the session's git index stages the same files as the
// host's, or as its baseline. git status rewrites the index just to refresh its cache of
// timestamps. If that counted as a change, the session would keep an old index beside the
// host's new HEAD.
func (s *syncer) indexUntouched(name string, base Record, ours, theirs []byte) (same bool) {
	if !isGitIndex(s.stored(name)) || ours == nil {
		return false
	}
	s.Contents(map[owner.Hash]bool{base.Hash: true}, nil, func(_ owner.Hash, old []byte) { same = stageSame(ours, old) })
	return same || stageSame(ours, theirs)
}

func stageSame(a, b []byte) bool {
	return slices.ContainsFunc([]gitdata.Format{gitdata.SHA1, gitdata.SHA256}, func(format gitdata.Format) bool {
		sumA, okA := staged(a, format)
		sumB, okB := staged(b, format)
		return okA && okB && sumA == sumB
	})
}

func staged(index []byte, format gitdata.Format) (sum [sha256.Size]byte, ok bool) {
	h := sha256.New()
	ok = gitdata.ReadIndex(index, format, func(name []byte, e gitdata.Entry) {
		fmt.Fprintf(h, "%q %o %x %t %t\n", name, e.Mode, e.ID, e.Unchecked, e.Pending)
	})
	h.Sum(sum[:0])
	return sum, ok
}

// indexConflict is an index that both sides have changed.
type indexConflict struct {
	name         string
	base         Record
	host         *file
	ours, theirs []byte
}

// mergeIndex brings the host's changes into the session's index, path by path. It runs after
// the refs have been synced, and does nothing unless both sides then have the same HEAD.
func (s *syncer) mergeIndex(ctx context.Context, c indexConflict) error {
	gitDir := path.Dir(c.name)
	if _, err := s.Session.Lstat(c.name + ".lock"); err == nil || headOf(s.Session, gitDir) != headOf(s.Host, gitDir) {
		return nil
	}
	var base []byte
	if !c.base.Unknown {
		s.Contents(map[owner.Hash]bool{c.base.Hash: true}, nil, func(_ owner.Hash, content []byte) { base = content })
	}
	// Without a base every difference is a conflict, which is worth it only after a commit.
	if log, err := s.Host.Lstat(gitDir + "/logs/HEAD"); base == nil && err == nil && StampOf(log).Changed <= s.Since().UnixNano() {
		return nil
	}
	merged := mergeIndexes(base, c.ours, c.theirs, func(name string) []byte {
		if shared := readSmall(s.Session, gitDir+"/"+name); shared != nil {
			return shared
		}
		return readSmall(s.Host, gitDir+"/"+name)
	})
	if merged == nil {
		return nil
	}
	dir, err := s.Session.OpenRoot(gitDir + "/.")
	if err != nil {
		return err
	}
	defer dir.Close()
	like := *c.host
	like.Size = int64(len(merged))
	if err := s.replace(ctx, c.name, &file{dir: dir, name: path.Base(c.name)}, &like, merged); err != nil {
		return fmt.Errorf("%.300q: %w", c.name, err)
	}
	s.Keep(c.name, c.host.Hash, c.theirs)
	s.Set(c.name, Record{State: c.host.State, Stamp: s.stamp(c.host), Placed: true})
	return nil
}

// headOf returns a git directory's HEAD, with the value of the branch that it names.
func headOf(root *os.Root, gitDir string) string {
	head := strings.TrimSpace(string(readSmall(root, gitDir+"/HEAD")))
	branch, symbolic := strings.CutPrefix(head, "ref: ")
	if !symbolic {
		return head
	}
	if path.Base(path.Dir(gitDir)) == "worktrees" {
		gitDir = path.Dir(path.Dir(gitDir))
	}
	if id := readSmall(root, path.Join(gitDir, branch)); id != nil {
		return strings.TrimSpace(string(id)) + " " + branch
	}
	for line := range strings.Lines(string(readSmall(root, path.Join(gitDir, "packed-refs")))) {
		if line = strings.TrimSpace(line); strings.HasSuffix(line, " "+branch) {
			return line
		}
	}
	return head
}

// readSmall returns a regular file of at most MaxContent bytes, or nil.
func readSmall(root *os.Root, name string) []byte {
	f, err := lookAt(root, name)
	if err != nil || f.Mode&TypeMask != TypeFile || f.Size > MaxContent {
		return nil
	}
	content, _ := f.read(context.Background())
	return content
}

// mergeIndexes returns nil if it cannot read an index. A path that both sides have staged
// differently is left unmerged, as git merge leaves it, so git refuses to commit until someone
// has looked at it. So is each path that differs, if base is nil.
func mergeIndexes(base, ours, theirs []byte, readBeside func(name string) []byte) []byte {
	for _, format := range []gitdata.Format{gitdata.SHA1, gitdata.SHA256} {
		var sides [3]map[string][]gitdata.IndexEntry
		readable := true
		for i, data := range [][]byte{base, ours, theirs} {
			entries, ok := gitdata.IndexEntries(data, format, readBeside)
			readable = readable && (ok || i == 0 && base == nil)
			sides[i] = map[string][]gitdata.IndexEntry{}
			for _, e := range entries {
				clear(e.Stat[:]) // so that git reads the file again
				sides[i][e.Path] = append(sides[i][e.Path], e)
				readable = readable && e.Mode != gitdata.ModeTree // a sparse index needs its extension
			}
		}
		if readable {
			return gitdata.WriteIndex(mergeEntries(sides, base != nil), format)
		}
	}
	return nil
}

// mergeEntries takes the base's entries, ours and theirs, by path.
func mergeEntries(sides [3]map[string][]gitdata.IndexEntry, hasBase bool) (merged []gitdata.IndexEntry) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(sides[1])), maps.Keys(sides[2]))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		base, ours, theirs := sides[0][name], sides[1][name], sides[2][name]
		switch {
		case slices.Equal(ours, theirs), hasBase && slices.Equal(theirs, base), len(ours) > 1:
			merged = append(merged, ours...)
		case hasBase && slices.Equal(ours, base):
			merged = append(merged, theirs...)
		default:
			for i, side := range sides {
				if entries := side[name]; len(entries) > 0 {
					e := entries[0]
					e.Stage = uint16(i + 1)
					merged = append(merged, e)
				}
			}
		}
	}
	return merged
}
