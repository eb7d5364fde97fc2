package image

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"os"
	"path"
	"path/filepath"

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

// finish sets owners and modes and writes the manifest. The zero m means the
// map of the image's own user.
func (b *Builder) finish(ctx context.Context, digest string, config Config, m ids.Map) error {
	passwd, group, err := readAccounts(b.rootFD)
	if err != nil {
		return err
	}
	b.m = m
	if m.Kind == "" {
		// WithUser can still rescue an image whose own user is unknown.
		u, _ := lookupUser(config.User, passwd, group)
		b.m = mapFor(u)
	}
	owners, err := os.OpenFile(filepath.Join(b.dir(), ownersName), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer owners.Close()
	s := sealer{m: b.m, agent: owner.New(b.m), owners: bufio.NewWriter(owners)}
	defer s.agent.Close()
	if err := s.seal(ctx, b.rootFD, b.root, ""); err != nil {
		return err
	}
	top := s.attr(".", b.root)
	if b.privateTop {
		top.UID, top.GID, top.Mode = uint32(os.Geteuid()), uint32(os.Getegid()), 0o700
	}
	if err := s.agent.Set(b.rootFD, []owner.Attr{top}); err != nil {
		return err
	}
	if err := s.owners.Flush(); err != nil {
		return err
	}
	size, err := owners.Seek(0, io.SeekCurrent)
	if err := cmp.Or(err, owners.Close()); err != nil {
		return err
	}
	data, err := json.MarshalIndent(manifest{formatVersion, digest, config, passwd, group, layoutOf(b.m), s.totals, size}, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(b.dir(), manifestName), append(data, '\n'), 0o600)
}

// publish moves the finished image directory to dest, once it is safely on disk.
func (b *Builder) publish(ctx context.Context, dest string) error {
	if err := b.sync(ctx); err != nil {
		return err
	}
	return unix.Rename(b.dir(), dest)
}

// sync waits for the disk. Nothing interrupts syncfs, which can take minutes,
// so a cancelled call leaves it to end by itself.
func (b *Builder) sync(ctx context.Context) error {
	fd, err := unix.FcntlInt(uintptr(b.rootFD), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() {
		err := unix.Syncfs(fd)
		unix.Close(fd)
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

type sealer struct {
	m      ids.Map
	agent  *owner.Agent
	owners *bufio.Writer
	totals
}

func (s *sealer) attr(name string, n *node) owner.Attr {
	host := onDisk(s.m, n.ownerIDs)
	return owner.Attr{Name: name, UID: host.uid, GID: host.gid, Mode: n.mode & 0o7777, Link: n.is(unix.S_IFLNK)}
}

// seal sets the owners and modes beneath a directory, and records the true owners. It
// works from the leaves up, since the caller may lose access to a directory once that
// has its final owner and mode.
func (s *sealer) seal(ctx context.Context, fd int, n *node, dir string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	attrs := make([]owner.Attr, 0, len(n.children))
	for name, c := range n.children {
		s.Entries++
		s.Bytes += c.size
		if c.ownerIDs != (ownerIDs{}) {
			writeOwner(s.owners, path.Join(dir, name), c.ownerIDs)
		}
		attrs = append(attrs, s.attr(name, c.node))
		if !c.is(unix.S_IFDIR) {
			continue
		}
		sub, err := s.agent.OpenDir(fd, name)
		if err != nil {
			return err
		}
		err = s.seal(ctx, sub, c.node, path.Join(dir, name))
		unix.Close(sub)
		if err := cmp.Or(err, setTime(fd, name, c.mtime, 0)); err != nil {
			return err
		}
	}
	return s.agent.Set(fd, attrs)
}
