package mounts

import (
	"fmt"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
)

// mountSystem mounts the host's system directories on the skeleton. others are the base's
// other nodes.
func (t *Tree) mountSystem(p *plan.Plan, dirs, others []*view.Node) {
	var s *screen
	if t.Privileged {
		s = t.newScreen(p)
	}
	for _, n := range dirs {
		t.makeTarget(p, n)
		t.backing[n.Path] = ""
		missing := missingFiles(n.Path, others)
		switch {
		case len(missing) > 0 || s != nil && s.mustRebuild(n.Path):
			t.rebuild(p, n.Path, s)
			for _, name := range missing {
				t.touch(p, skeleton+name)
			}
		case s != nil:
			s.add(n.Path)
		default:
			bind(p, "mount "+n.Path, n.Source, skeleton+n.Path)
		}
	}
	if s != nil {
		s.mount()
	}
}

// missingFiles returns the generated files in dir that have no mount point on the host.
func missingFiles(dir string, nodes []*view.Node) (missing []string) {
	for _, n := range nodes {
		if n.Kind != view.File || path.Dir(n.Path) != dir {
			continue
		}
		if _, err := os.Lstat(n.Path); os.IsNotExist(err) {
			missing = append(missing, n.Path)
		}
	}
	return missing
}

// rebuild mounts a host directory entry by entry, on a directory of the skeleton. That one can
// then take further entries. With a screen, it shows only what every user may read.
func (t *Tree) rebuild(p *plan.Plan, dir string, s *screen) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		p.Fail(fmt.Errorf("mount %s: %w", dir, err))
		return
	}
	for _, entry := range entries {
		name := dir + "/" + entry.Name()
		at := skeleton + name
		info, err := entry.Info()
		if err != nil {
			continue // gone since the listing
		}
		switch mode := info.Mode(); {
		case mode&fs.ModeSymlink != 0:
			target, err := os.Readlink(name)
			if err != nil {
				continue
			}
			symlink(p, target, at)
		case s != nil && mode.IsDir() && mode&0o005 == 0o005 && s.mustRebuild(name):
			mkdir(p, at, 0o755)
			t.rebuild(p, name, s)
		case s != nil && mode.IsDir():
			closed(p, at, true)
			if !s.mustRebuild(name) {
				s.add(name)
			}
		default:
			closed(p, at, mode.IsDir())
			if s == nil || mode.IsRegular() && mode&0o004 != 0 {
				bind(p, "mount "+name, name, at).Tolerate(unix.ENOENT)
			}
		}
		t.made[at] = true
	}
}
