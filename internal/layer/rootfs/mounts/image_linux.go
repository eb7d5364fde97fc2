package mounts

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/ids"
	sysowner "github.com/sandbox/sandbox/internal/sys/owner"
)

// raisedLayer is the directory of the scratch that holds what raise has moved.
const raisedLayer = "raised"

// imageLowers mounts the image's layers in the scratch. It returns their names there, top
// first, with the skeleton's.
func (t *Tree) imageLowers(ctx context.Context, p *plan.Plan, root *view.Node) (lowers []string) {
	if t.Lower == nil || len(t.Lower.Dirs) == 1 {
		return []string{t.stage(ctx, p, root), skeleton}
	}
	if t.raise(p) {
		lowers = append(lowers, raisedLayer)
	}
	for _, dir := range t.Lower.Dirs {
		top, rest := t.Lower.Shorten(dir)
		if t.staged[top] == "" {
			n := *root
			n.Source = top
			t.staged[top] = t.stage(ctx, p, &n)
		}
		// All the names have to fit in one page of mount options.
		name := t.newName()
		symlink(p, t.staged[top]+rest, name)
		t.made[name] = true
		lowers = append(lowers, name)
	}
	return append(lowers, skeleton)
}

// raise moves the mount points that one of the image's whiteouts would hide from the skeleton
// to a layer over the image. It reports whether there were any.
func (t *Tree) raise(p *plan.Plan) bool {
	var parents []string
	for _, at := range slices.Sorted(maps.Keys(t.made)) {
		name, ok := strings.CutPrefix(at, skeleton+"/")
		if !ok {
			continue
		}
		name = "/" + name
		if e := t.Lower.Find(name); len(e.Dirs) > 0 || !e.Hides || t.imageDir(path.Dir(name)) == nil {
			continue
		}
		for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
			parents = append(parents, dir)
		}
		t.mkdirAll(p, path.Dir(raisedLayer+name))
		if name == "/dev" { // the skeleton's is mounted there
			t.mkdirAll(p, raisedLayer+name)
			continue
		}
		p.Call("make a mount point", unix.SYS_RENAMEAT2, plan.Scratch.Arg(), p.String(at), plan.Scratch.Arg(), p.String(raisedLayer+name))
	}
	// The top layer decides the owner and mode of each directory that it has.
	slices.Sort(parents)
	for _, dir := range slices.Backward(slices.Compact(parents)) {
		info, at := t.imageDir(dir), p.String(raisedLayer+dir)
		if info == nil {
			continue
		}
		uid, gid := sysowner.Of(info)
		if t.Map.Kind != ids.Shifted {
			uid, _ = t.Map.UIDs.ToInside(uid)
			gid, _ = t.Map.GIDs.ToInside(gid)
		}
		p.Call("give "+dir+" its mode", unix.SYS_FCHMODAT, plan.Scratch.Arg(), at, plan.Int(modeBits(info.Mode())))
		p.Call("give "+dir+" its owner", unix.SYS_FCHOWNAT, plan.Scratch.Arg(), at, plan.Int(uid), plan.Int(gid)).Tolerate(unix.EINVAL)
	}
	return t.made[raisedLayer]
}

// imageDir describes a directory of the image, and returns nil for any other path.
func (t *Tree) imageDir(name string) fs.FileInfo {
	host, err := t.Lower.HostPath(name)
	if err != nil {
		return nil
	}
	if info, err := os.Lstat(host); err == nil && info.IsDir() {
		return info
	}
	return nil
}
