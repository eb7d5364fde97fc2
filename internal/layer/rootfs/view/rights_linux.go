package view

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"syscall"
)

// find resolves a path that is to be protected, and calls noteLocked on failure.
func (b *builder) find(p string) (found, error) {
	f, err := b.resolve(p)
	b.noteLocked(err)
	return f, err
}

// maxRead bounds what hostile content can make set-up read and copy.
const maxRead = 32 << 20

// read returns a file that determines what is to be protected, as readSmall does. It
// counts the bytes against maxRead, and leaves any failure in b.err.
func (b *builder) read(p string) []byte {
	if b.err != nil {
		return nil
	}
	data, err := b.readSmall(p)
	b.noteLocked(err)
	b.bytesRead += len(data)
	if b.bytesRead > maxRead {
		b.err = fmt.Errorf("with %s, the settings files to check for credentials pass the limit of %d MiB", p, maxRead>>20)
	}
	return data
}

// noteLocked fails the view if err is a permission error on the caller's own file or
// directory in a place where commands write. Otherwise one command could chmod the path
// so that set-up misses a protection, and the next could chmod it back and use the
// unprotected file. Any other error goes to check.
func (b *builder) noteLocked(err error) {
	refused, ok := errors.AsType[*fs.PathError](b.check(err))
	if !ok || !errors.Is(err, fs.ErrPermission) || b.err != nil {
		return
	}
	for p := refused.Path; p != "/"; p = path.Dir(p) {
		if info, err := b.lstat(p); err == nil {
			if int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() && b.inHostile(p) {
				b.err = fmt.Errorf("cannot tell what to protect, because %s is not readable (mode %#o); run chmod u+rX on it", p, info.Mode().Perm())
			}
			return
		}
	}
}

// mayUse reports whether a root caller's command has a permission on a file beneath a
// grant. right is the permission's bit for "others": 4 to read, 1 to search.
func mayUse(grant *Node, info fs.FileInfo, right fs.FileMode) bool {
	st := info.Sys().(*syscall.Stat_t)
	switch mapped := grant.Kind != System && !grant.Public; {
	case mapped && st.Uid == grant.UID:
		return true
	case mapped && st.Gid == grant.GID:
		right <<= 3
	}
	return info.Mode()&right != 0
}

// mayUse reports whether a root caller's commands have a right to a file in a grant. Commands
// with borrowed ids have those in every grant, and not the ids of that grant's owner.
func (b *builder) mayUse(grant *Node, info fs.FileInfo, right fs.FileMode) bool {
	if b.Borrowed != nil {
		grant = &Node{Kind: grant.Kind, UID: b.Borrowed.UID, GID: b.Borrowed.GID}
	}
	return mayUse(grant, info, right)
}

// Readable reports whether a root caller's command may read a file beneath the grant n, or
// list and enter a directory.
func (n *Node) Readable(info fs.FileInfo) bool {
	return mayUse(n, info, 0o4) && (!info.IsDir() || mayUse(n, info, 0o1))
}

// maskClosedDirs masks each directory that a root caller's command cannot enter, if a
// node has to be mounted beneath it.
func (b *builder) maskClosedDirs() {
	if !b.RootCaller {
		return
	}
	checked := map[string]bool{}
	for _, n := range append(b.nodes.Sorted(), b.hidden.Sorted()...) {
		grant := b.nodes.grantOver(path.Dir(n.Path))
		if grant == nil || !grant.Shows() || n.Kind == Symlink || b.isBase(n) {
			continue
		}
		for dir := path.Dir(n.Path); dir != grant.Path && !checked[dir]; dir = path.Dir(dir) {
			checked[dir] = true
			if info, err := b.lstat(dir); err == nil && !b.mayUse(grant, info, 0o1) && b.hidden[dir] == nil {
				b.hidden[dir] = &Node{Path: dir, Source: dir, Kind: Empty, Mode: info.Mode(), Optional: true, Implied: true}
			}
		}
	}
}
