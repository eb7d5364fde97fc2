package image

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// mapFor returns the id map for u with the most ids that this caller can actually set
// up.
func mapFor(u User) ids.Map {
	m := ids.For(u.UID, u.GID, true)
	if m.Kind == ids.Subordinate && !owner.Usable(m) {
		return ids.For(u.UID, u.GID, false)
	}
	return m
}

// onDisk returns the host ids that stand for an image's owner in a lower layer.
func onDisk(m ids.Map, o ownerIDs) ownerIDs {
	switch m.Kind {
	case ids.Shifted:
		return o
	case ids.Single:
		return ownerIDs{m.UIDs[0].Host, m.GIDs[0].Host}
	}
	toHost := func(rs ids.Ranges, id uint32) uint32 {
		host, ok := rs.ToHost(id)
		if !ok {
			host, _ = rs.ToHost(nobody)
		}
		return host
	}
	return ownerIDs{toHost(m.UIDs, o.uid), toHost(m.GIDs, o.gid)}
}

// finish completes the new layers, and returns the image's manifest. The zero m means the
// map of the image's own user.
func (b *Builder) finish(ctx context.Context, digest string, config Config, m ids.Map) (manifest, error) {
	result := manifest{Version: formatVersion, Digest: digest, Config: config}
	var err error
	if len(b.layers) == 0 { // an overlay needs a lower layer
		err = b.begin(ctx)
	}
	if err == nil {
		err = cmp.Or(b.end(ctx), b.load(ctx))
	}
	if err == nil {
		result.Passwd, result.Group, err = b.accounts()
	}
	if err != nil {
		return result, err
	}
	if m.Kind == "" {
		// WithUser can still rescue an image whose own user is unknown.
		u, _ := lookupUser(config.User, result.Passwd, result.Group)
		m = mapFor(u)
	}
	for _, l := range b.layers {
		if l.draft != nil {
			if err := b.sealLayer(ctx, l, m); err != nil {
				return result, err
			}
		}
		result.Layers = append(result.Layers, l.layerInfo)
		result.Bytes, result.Entries = result.Bytes+l.Bytes, result.Entries+l.Entries
	}
	return result, nil
}

// sealLayer completes a new layer's directory.
func (b *Builder) sealLayer(ctx context.Context, l *layer, m ids.Map) error {
	trees := filepath.Join(l.dir, treesName)
	if err := os.Mkdir(trees, 0o700); err != nil {
		return err
	}
	return b.sealTree(ctx, l, m, filepath.Join(trees, mapName(m)))
}

// sealTree gives a new layer's files their owners and modes, and moves its tree directory to dest.
func (b *Builder) sealTree(ctx context.Context, l *layer, m ids.Map, dest string) error {
	b.m = m
	s := sealer{m: m, agent: owner.New(m), rest: l.draft.records}
	defer s.agent.Close()
	fd, err := s.agent.OpenDir(unix.AT_FDCWD, filepath.Join(l.tree, treeName))
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := s.seal(ctx, fd, 0); err != nil {
		return err
	}
	if err := s.agent.Set(fd, []owner.Attr{s.attr(&record{name: ".", attrs: plainDir})}); err != nil {
		return err
	}
	index := encodeIndex(l.draft.records)
	l.facts = describe(l.draft.records)
	l.facts.IndexBytes, l.facts.Unstackable = int64(len(index)), l.draft.unstackable
	l.facts.Boot, l.facts.Inode = string(bootID()), inodeOf(l.tree)
	if err := os.WriteFile(filepath.Join(l.tree, indexName), index, 0o600); err != nil {
		return err
	}
	if err := writeJSON(filepath.Join(l.tree, treeInfoName), l.facts); err != nil {
		return err
	}
	if err := unix.Rename(l.tree, dest); err != nil {
		return err
	}
	l.tree = dest
	return nil
}

// describe counts what a layer holds, and finds its wide ids.
func describe(records []record) (facts treeInfo) {
	var wide wideIDs
	for i := range records {
		r := &records[i]
		facts.Entries++
		facts.Bytes += r.size
		wide.add(r.uid, r.gid)
		for _, x := range r.xattrs {
			if isACL(x) {
				mapACL(x.Value, func(id uint32, _ bool) (uint32, bool) { wide.add(id); return id, true })
			}
		}
	}
	facts.Wide = wide
	return facts
}

// wideIDs lists blocks of ids, as ids.Map.Widen takes them.
type wideIDs []uint32

func (w *wideIDs) add(all ...uint32) {
	for _, id := range all {
		if block := id / ids.Count; block > 0 && len(*w) < ids.MaxBlocks && !slices.Contains(*w, block) {
			*w = append(*w, block)
		}
	}
}

type sealer struct {
	m     ids.Map
	agent *owner.Agent
	rest  []record
}

func (s *sealer) attr(r *record) owner.Attr {
	host := onDisk(s.m, r.ownerIDs)
	return owner.Attr{Name: r.name, UID: host.uid, GID: host.gid, Mode: r.mode & 0o7777, Link: r.kind() == unix.S_IFLNK}
}

// seal sets the owners, modes and attributes beneath a directory, whose records come next. It
// works from the leaves up, since the caller may lose access to a directory once that
// has its final owner and mode.
func (s *sealer) seal(ctx context.Context, fd, depth int) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var owners []owner.Attr
	var attributed []*record
	for len(s.rest) > 0 && s.rest[0].depth == depth {
		r := &s.rest[0]
		s.rest = s.rest[1:]
		if r.kind() == unix.S_IFCHR || r.twin > 0 {
			continue
		}
		owners = append(owners, s.attr(r))
		if r.kind() == unix.S_IFDIR {
			sub, err := s.agent.OpenDir(fd, r.name)
			if err != nil {
				return err
			}
			err = s.seal(ctx, sub, depth+1)
			unix.Close(sub)
			if err := cmp.Or(err, setTime(fd, r.name, r.mtime)); err != nil {
				return err
			}
		}
		if len(r.xattrs) > 0 {
			attributed = append(attributed, r)
			if err := s.setXattrs(fd, r); err != nil {
				return err
			}
		}
	}
	err := s.agent.Set(fd, owners)
	for _, r := range attributed {
		if err == nil {
			err = s.setCaps(fd, r)
		}
	}
	return err
}
