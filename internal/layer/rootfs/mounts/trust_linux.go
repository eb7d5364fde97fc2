package mounts

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/truststore"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// trustLayer is the directory of the scratch that holds Tree.Trust for an image.
const trustLayer = "trust"

// trustSize returns what Tree.Trust takes in the scratch, which is not the commands' to pay for.
func (t *Tree) trustSize() (size int64) {
	for _, f := range t.Trust {
		size += int64(len(f.Content)+os.Getpagesize()-1) &^ int64(os.Getpagesize()-1)
	}
	return size
}

// layTrust makes a layer for an image's overlay. Mounts would not do there: a package manager
// replaces the stores by renaming, which fails on a mount point.
func (t *Tree) layTrust(p *plan.Plan) {
	t.mkdirAll(p, trustLayer)
	for _, f := range t.Trust {
		if at := trustLayer + f.Path; f.Mode.IsDir() {
			t.mkdirAll(p, at)
		} else {
			t.writeStore(p, at, f)
		}
	}
	// The top layer decides the owner and mode of each directory that it has.
	for _, f := range slices.Backward(t.Trust) {
		at := p.String(trustLayer + f.Path)
		if f.Mode.IsDir() {
			p.Call("give "+f.Path+" its mode", unix.SYS_FCHMODAT, plan.Scratch.Arg(), at, plan.Int(modeBits(f.Mode)))
		}
		uid, gid := f.UID, f.GID
		if t.Map.Kind != ids.Shifted && !f.New {
			uid, _ = t.Map.UIDs.ToInside(uid)
			gid, _ = t.Map.GIDs.ToInside(gid)
		}
		if t.Map.Kind != ids.Single {
			p.Call("give "+f.Path+" its owner", unix.SYS_FCHOWNAT, plan.Scratch.Arg(), at, plan.Int(uid), plan.Int(gid)).Tolerate(unix.EINVAL)
		}
	}
}

func (t *Tree) writeStore(p *plan.Plan, at string, f truststore.File) {
	write(p, at, &view.Node{Path: f.Path, Mode: f.Mode, Content: f.Content})
	t.made[at] = true
}

// mountTrust shows Tree.Trust in the host's system directories, which are on the skeleton.
func (t *Tree) mountTrust(p *plan.Plan) {
	byDir := map[string][]truststore.File{}
	for _, f := range t.Trust {
		if !f.Mode.IsDir() {
			byDir[path.Dir(f.Path)] = append(byDir[path.Dir(f.Path)], f)
		}
	}
	for _, dir := range t.Trust {
		files := byDir[dir.Path]
		if slices.ContainsFunc(files, func(f truststore.File) bool { return f.New }) {
			t.extendDir(p, dir.Path, files)
			continue
		}
		for _, f := range files {
			name := t.newName()
			t.writeStore(p, name, f)
			bind(p, "mount "+f.Path, name, skeleton+f.Path).Tolerate(unix.ENOENT)
		}
	}
}

// extendDir covers a host directory with one that has the same entries, and files. An overlay
// would take fewer steps, but cannot be stacked on a screen in a container.
func (t *Tree) extendDir(p *plan.Plan, dir string, files []truststore.File) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		p.Fail(fmt.Errorf("add certificates to %s: %w", dir, err))
		return
	}
	twin := t.newName()
	t.mkdirAll(p, twin)
	for _, f := range files {
		t.writeStore(p, twin+"/"+path.Base(f.Path), f)
	}
	for _, entry := range entries {
		name, at := dir+"/"+entry.Name(), twin+"/"+entry.Name()
		if t.made[at] {
			continue
		}
		if entry.Type() != fs.ModeSymlink {
			// The source is the skeleton's, so a screen still applies.
			closed(p, at, entry.IsDir())
			bind(p, "mount "+name, skeleton+name, at).Tolerate(unix.ENOENT, unix.EACCES)
		} else if target, err := os.Readlink(name); err == nil {
			symlink(p, target, at)
		}
		t.made[at] = true
	}
	bind(p, "mount "+dir, twin, skeleton+dir)
}
