package baseline

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

// An overlay keeps a path that is in use, and the directories above it, bound to the files
// that it first found, even after the host has replaced them. This file mends that before a
// Sync, or finds out that it cannot. The Sides' Shared says only what the layers say here:
// that none of them has the path.

// Unpin withdraws the first stale file or directory on the way to a path that a process is
// using, so that Sync copies it in anew. The process keeps the old one, as it would on the host.
func (b *Baseline) Unpin(sides Sides, name string, mayRemove func(dir string) bool) error {
	for end := 0; end < len(name); end++ {
		part, _, _ := strings.Cut(name[end:], "/")
		end += len(part)
		at := name[:end]
		own, err := sides.Session.Lstat(at)
		if err != nil || sides.Skip(at) {
			return nil
		}
		if sides.Shared(at) && !sides.Agree(at) && (!own.IsDir() || mayRemove(at)) {
			return b.Withdraw(sides, at)
		}
	}
	return nil
}

// Agree reports whether the session has the host's very file at a path, or both have none. A
// file that the host has changed during the Sync counts as agreeing, since the next one takes it.
func (sides Sides) Agree(name string) bool {
	own, _ := sides.Session.Lstat(name)
	host, _ := sides.Host.Lstat(name)
	if host != nil && StampOf(host).Changed > sides.Now.UnixNano() {
		return true
	}
	if own == nil || host == nil {
		return own == nil && host == nil
	}
	// An overlay gives files other device and inode numbers, so os.SameFile cannot tell.
	a, b := StampOf(own), StampOf(host)
	return a.Changed == b.Changed && a.Modified == b.Modified && own.Mode() == host.Mode()
}

// Stuck reports whether a directory that is in use shows other entries than the host's, and
// Sync cannot mend that. It can if the directory is Whole, by copying.
func (b *Baseline) Stuck(sides Sides, dir string) bool {
	host, errHost := sides.Host.Lstat(dir)
	own, errOwn := sides.Session.Lstat(dir)
	if errHost != nil || errOwn != nil || !own.IsDir() || sides.Skip(dir) {
		return false
	}
	seen, err := namesAt(sides.Session, dir)
	if errors.Is(err, fs.ErrNotExist) { // its lower directory has been removed
		return true
	}
	if r, known := b.Lookup(dir); known && (r.Whole || !r.IsDir()) || StampOf(host).Changed > sides.Now.UnixNano() {
		return false
	}
	hosts, _ := namesAt(sides.Host, dir)
	return slices.ContainsFunc(append(seen, hosts...), func(name string) bool {
		name = path.Join(dir, name)
		return !sides.Skip(name) && sides.Shared(name) && !sides.Agree(name)
	})
}

func namesAt(root *os.Root, dir string) ([]string, error) {
	f, err := root.Open(dir + "/.")
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(0)
}

// Withdraw removes a path that the session has not written from its view, without making
// that a change.
func (b *Baseline) Withdraw(sides Sides, name string) error {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if r, known := b.Own(dir); known {
			r.Stamp = Stamp{} // so that Sync lists it
			b.Set(dir, r)
		} else if info, err := sides.Session.Lstat(dir); err == nil {
			b.Set(dir, Record{State: State{Mode: ModeOf(info.Mode())}})
		}
	}
	top, _ := b.Own(".")
	if top.Exists() {
		top.Stamp = Stamp{}
		b.Set(".", top)
	}
	b.Set(name, Record{})
	if err := b.Flush(); err != nil {
		return err
	}
	return sides.Session.RemoveAll(name)
}
