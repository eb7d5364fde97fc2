package image

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/lower"
	"github.com/sandbox/sandbox/internal/sys/flock"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// plainBlocks is how many blocks of wide ids are mapped for a plain directory, whose owners only
// a walk could tell. They hold the ids that Windows and /etc/subuid usually give.
const plainBlocks = 31

// unlimited is for copying a tree that is already on disk, and so has already passed the
// limits of whoever put it there.
func unlimited() Limits { return Limits{math.MaxInt64, math.MaxInt} }

// Acquire makes the image ready for user, in Docker's USER[:GROUP] form; ""
// means the image's own. It costs a few system calls for each layer, unless those must
// first be unpacked with other owners.
func (im Image) Acquire(ctx context.Context, user string) (*Lease, error) {
	return im.AcquireAs(ctx, user, nil)
}

// AcquireAs is Acquire for a root caller who has no idmapped mounts, unless borrowed is nil.
// The user then has those ids on the host.
func (im Image) AcquireAs(ctx context.Context, user string, borrowed *ids.Owner) (*Lease, error) {
	if im.path == "" {
		return nil, ErrZero
	}
	o, err := im.hold(ctx)
	if err != nil {
		return nil, im.wrap(err)
	}
	l := &Lease{borrowed: borrowed, image: o, Lower: new(lower.Stack)}
	if err := l.acquire(ctx, user); err != nil {
		l.Release()
		return nil, im.wrap(err)
	}
	l.Lower.Workspace = l.Lower.Dirs[0]
	// A group that the map lacks would make setgroups fail.
	l.Groups = slices.DeleteFunc(l.Groups, func(gid uint32) bool {
		_, mapped := l.Map.GIDs.ToHost(gid)
		return !mapped || l.Map.Kind == ids.Single
	})
	return l, nil
}

func (l *Lease) acquire(ctx context.Context, user string) (err error) {
	m := l.image.manifest
	if m == nil {
		return l.acquirePlain(ctx, user)
	}
	l.User, err = lookupUser(cmp.Or(user, m.Config.User), m.Passwd, m.Group)
	if err != nil {
		return err
	}
	l.Digest, l.Config, l.Env = m.Digest, m.Config, slices.Clone(m.Config.Env)
	if m.Config.WorkingDir != "" {
		l.WorkingDir = path.Join("/", m.Config.WorkingDir)
	}
	l.Map = ids.For(l.UID, l.GID, true)
	if l.borrowed != nil {
		l.Map = l.usableMap()
	}
	if len(m.Layers) == 0 {
		return l.acquireVersion1(ctx)
	}
	return l.acquireLayers(ctx)
}

func (l *Lease) usableMap() ids.Map {
	if l.borrowed != nil {
		return ids.BorrowMany(l.UID, l.GID, *l.borrowed)
	}
	return mapFor(l.User)
}

func (l *Lease) acquireLayers(ctx context.Context) error {
	o := l.image
	findAll := func() bool {
		all, name := true, mapName(l.Map)
		for _, layer := range o.layers {
			layer.tree = ""
			all = layer.find(ctx, name, l.Map) && all
		}
		return all
	}
	if !findAll() {
		// usableMap has to try the map out, which is too slow for the common case.
		l.Map = l.usableMap()
		findAll()
		if err := o.unpackMissing(ctx, l.Map); err != nil {
			return err
		}
	}
	var wide []uint32
	for _, layer := range o.layers {
		wide = append(wide, layer.facts.Wide...)
	}
	l.Map = l.Map.Widen(wide)
	mounted, err := o.lowers(ctx, l.Map)
	if err != nil {
		return err
	}
	for i, layer := range slices.Backward(mounted) {
		if layer.facts.Entries == 0 && i > 0 {
			continue
		}
		l.Lower.Dirs = append(l.Lower.Dirs, layer.source().dir)
		if all := filepath.Dir(cmp.Or(layer.shared, layer.dir)); !slices.Contains(l.Lower.Common, all) {
			l.Lower.Common = append(l.Lower.Common, all)
		}
	}
	return nil
}

// GatherWorkspace sets Lower.Workspace for a directory of the image. If several layers have a
// share in that, it is copied, once. A missing directory is left for the view to report.
func (l *Lease) GatherWorkspace(ctx context.Context, dir string) error {
	if len(l.Lower.Dirs) == 1 {
		return nil
	}
	dir, err := l.resolveDir(ctx, dir)
	if err != nil || dir == "/" {
		return err
	}
	if sharing := l.Lower.Find(dir).Dirs; len(sharing) == 1 {
		l.Lower.Workspace = sharing[0]
		return nil
	}
	merged, err := l.image.merge(ctx, span{0, len(l.image.layers)}, dir, l.Map)
	if err == nil {
		l.Lower.Workspace = merged.source().dir
	}
	return err
}

// resolveDir returns a directory's path without symlinks, or "/" if there is no such directory.
func (l *Lease) resolveDir(ctx context.Context, dir string) (string, error) {
	// Most paths have no symlink, which a few system calls can show. Reading the indexes takes longer.
	plain, at := dir == path.Join("/", dir), "/"
	for name := range strings.SplitSeq(dir, "/") {
		if at = path.Join(at, name); plain {
			host, err := l.Lower.HostPath(at)
			plain = err == nil && isRealDir(host)
		}
	}
	if plain {
		return dir, nil
	}
	t, err := l.image.tree(ctx)
	if err != nil {
		return "", err
	}
	defer t.Close()
	_, real, _ := t.findDir(dir)
	return "/" + real, nil
}

func ownedByCaller(dir *flock.Lock) bool { return int(dir.Stat.Uid) == os.Geteuid() }

func (l *Lease) acquireVersion1(ctx context.Context) error {
	o := l.image
	if l.Map.Kind == ids.Shifted {
		owners, _ := readOwners(filepath.Join(o.dir, ownersName)) // whoever needs them all reports it
		var wide wideIDs
		for _, owner := range owners {
			wide.add(owner.uid, owner.gid)
		}
		l.Map = l.Map.Widen(wide)
	}
	if !ownedByCaller(o.held) {
		return l.copyTo(ctx, nil)
	}
	variants := filepath.Join(o.dir, variantsName)
	found := func() bool {
		for i, dir := range []string{o.dir, filepath.Join(variants, mapName(l.Map))} {
			// Only a variant of version 1 has a manifest.
			m, err := readManifest(dir)
			if root := filepath.Join(dir, treeName); err == nil && (i > 0 || m.IDs == layoutOf(l.Map)) && suits(root, l.Map) {
				l.Lower.Dirs = []string{root}
				return true
			}
		}
		return false
	}
	if found() {
		return nil
	}
	if usable := l.usableMap(); usable.Kind != l.Map.Kind {
		if l.Map = usable; found() {
			return nil
		}
	}
	return l.copyTo(ctx, []string{variants})
}

// copyTo uses a copy of an image that has no layers, with the owners that the user needs.
func (l *Lease) copyTo(ctx context.Context, homes []string) error {
	if usable := l.usableMap(); usable.Kind != l.Map.Kind {
		l.Map = usable
	}
	var made layer
	err := l.image.makeTree(ctx, &made, treeJob{homes: homes, name: mergedPrefix + mapName(l.Map), m: l.Map, fill: func(b *Builder) error {
		return b.copyImage(ctx, l.image)
	}})
	if err != nil {
		return fmt.Errorf("copy it with this user's ids: %w", err)
	}
	l.Lower.Dirs = []string{made.source().dir}
	return nil
}

// copyImage adds all the files of an image.
func (b *Builder) copyImage(ctx context.Context, o *opened) error {
	from, err := o.tree(ctx)
	if err != nil {
		return err
	}
	defer from.Close()
	return b.copyTree(ctx, from, "/")
}

func (l *Lease) acquirePlain(ctx context.Context, user string) error {
	o := l.image
	passwd, group, err := readAccounts(o.held.FD)
	if err != nil {
		return err
	}
	l.User, err = lookupUser(user, passwd, group)
	if err != nil {
		return err
	}
	if !ownedByCaller(o.held) && !ids.Root() || l.borrowed != nil {
		return l.copyTo(ctx, nil)
	}
	var wide []uint32
	for block := range uint32(plainBlocks) {
		wide = append(wide, block+1)
	}
	l.Lower.Dirs, l.Map = []string{o.dir}, mapFor(l.User).Widen(wide)
	return nil
}
