package checkpoint

import (
	"fmt"
	"path/filepath"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// CheckSessionDir refuses a lasting session's directory that commands could write to, or that
// an Apply could.
func CheckSessionDir(s *spec.Spec, dir string) error { return checkOutside(s, "the session's", dir) }

// CheckPlace is CheckSessionDir for a checkpoint's files, which are used where they lie.
func (c *Checkpoint) CheckPlace(s *spec.Spec) error {
	checked := map[*Store]bool{}
	for _, parts := range c.all() {
		for _, p := range parts {
			// A temporary store is as safe as the state directory.
			if checked[p.store] || p.store.temporary {
				continue
			}
			checked[p.store] = true
			if err := checkOutside(s, "the checkpoint's", p.store.dir); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkOutside(s *spec.Spec, whose, dir string) error {
	writable := []string{}
	if w := s.Workspace; w != nil && !w.InImage {
		writable = append(writable, w.Dir)
	}
	for _, g := range s.Grants {
		if g.Access == spec.ReadWrite {
			writable = append(writable, g.Path)
		}
	}
	dir = resolveExisting(dir)
	for _, name := range writable {
		if name = resolveExisting(name); pathname.Within(dir, name) || pathname.Within(name, dir) {
			return spec.Conflict(fmt.Sprintf("%s directory %s overlaps %s, which commands write to; keep it elsewhere", whose, dir, name))
		}
	}
	return nil
}

// resolveExisting resolves the symlinks in as much of an absolute path as exists.
func resolveExisting(name string) string {
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved
	}
	if filepath.Dir(name) == name {
		return name
	}
	return filepath.Join(resolveExisting(filepath.Dir(name)), filepath.Base(name))
}
