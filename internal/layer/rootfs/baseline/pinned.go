package baseline

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
)

// Unpin prepares a path that a process is using for the next Sync. An overlay keeps such a
// path, and the directories above it, bound to the host's old files even after the host has
// replaced them. Unpin withdraws the first that is stale, so that Sync copies it in anew. The
// process keeps the old file, as it would on the host.
//
// An overlay cannot let go of a directory that the host has removed, or that commands have
// written in. If the host has replaced such a directory, Unpin returns it as stuck.
func (b *Baseline) Unpin(sides Sides, name string) (stuck string, err error) {
	for end := 0; end < len(name); end++ {
		part, _, _ := strings.Cut(name[end:], "/")
		end += len(part)
		at := name[:end]
		own, err := sides.Session.Lstat(at)
		if err != nil || sides.Skip(at) {
			return "", nil
		}
		host, err := sides.Host.Lstat(at)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", nil
		}
		if !sides.Shared(at) {
			r, _ := b.Own(at)
			if own.IsDir() && host != nil && !r.Whole && r.Stamp.Inode != 0 && r.Stamp.Inode != StampOf(host).Inode {
				return at, nil
			}
			continue
		}
		if host == nil || !sameTimes(host, own) || own.IsDir() && !listable(sides.Session, at) {
			err := b.Withdraw(sides, at)
			if _, errStat := sides.Session.Lstat(at); errStat == nil && host != nil {
				return at, nil
			}
			return "", err
		}
	}
	return "", nil
}

// sameTimes stands in for os.SameFile, since an overlay gives files other device and inode numbers.
func sameTimes(a, b fs.FileInfo) bool {
	x, y := StampOf(a), StampOf(b)
	return x.Changed == y.Changed && x.Modified == y.Modified
}

func listable(root *os.Root, name string) bool {
	dir, err := root.Open(name)
	if err == nil {
		defer dir.Close()
		_, err = dir.Readdirnames(1)
	}
	return !errors.Is(err, fs.ErrNotExist)
}

// Withdraw removes a path that the session has not written from its view, without making
// that a change.
func (b *Baseline) Withdraw(sides Sides, name string) error {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if r, known := b.Own(dir); known {
			r.Stamp = Stamp{Inode: r.Stamp.Inode} // so that Sync lists it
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
