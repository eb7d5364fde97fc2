// Package snapshot records the states of plain directories, and puts them back. It needs
// nothing of the kernel, so it works on every system.
//
// A [Stack] is one state. It is made of parts, oldest first, each of which holds what
// differs from the ones before it. A part is a directory of regular files:
//
//	index      the paths that changed, and where each new content lies
//	ID.pack    small contents, end to end
//	ID.file    one large content, as a reflink where the file system has them
//
// A [Dir] is the live directory that commands write to. What is in it is untrusted, and no
// symlink in it is followed.
//
// A state holds regular files, symlinks and directories, with their modes, holes, hard
// links and modification times. On Linux it holds user extended
// attributes and ACLs, and for root it holds owners.
package snapshot

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/sys/nofollow"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// maxSmall is the size of the largest content that is read into memory and packed.
const maxSmall = owner.Chunk

// Entry describes one file. The zero value means that no file exists.
type Entry struct {
	baseline.State
	UID, GID uint32 // 0 unless the caller is root
	Modified int64  // in Unix nanoseconds; 0 for a symlink
	Attrs    string // extended attributes, as readAttrs encodes them
	// Link is an earlier path of the same file, if it has one.
	Link string
}

func (e Entry) isFile() bool    { return e.Mode&baseline.TypeMask == baseline.TypeFile }
func (e Entry) isSymlink() bool { return e.Mode&baseline.TypeMask == baseline.TypeLink }

// Outline describes a file by its status alone, without its hash or its attributes. A FIFO,
// a socket or a device counts as no file.
func Outline(info fs.FileInfo) (e Entry) {
	if info == nil {
		return Entry{}
	}
	e.Mode = baseline.ModeOf(info.Mode())
	switch {
	case e.isFile():
		e.Size, e.Modified = info.Size(), info.ModTime().UnixNano()
	case e.IsDir():
		e.Modified = info.ModTime().UnixNano()
	case !e.isSymlink():
		return Entry{}
	}
	if isRoot {
		e.UID, e.GID = owner.Of(info)
	}
	return e
}

var isRoot = os.Geteuid() == 0

// content is a file's bytes or a symlink's target: in memory if it is small, and else in a file.
type content struct {
	data []byte
	file *os.File
}

// read describes a file, and reads its content if that is small. The hash of a large
// content is left for the caller, who may hash a copy that cannot change.
func read(ctx context.Context, f nofollow.File) (e Entry, c content, err error) {
	e = Outline(f.Info)
	if f.Open != nil {
		if e.Attrs, err = readAttrs(f.Open); err != nil {
			return e, c, err
		}
	}
	switch {
	case e.isSymlink():
		c.data = []byte(f.Target)
	case !e.isFile():
		return e, c, nil
	case e.Size > maxSmall:
		return e, content{file: f.Open}, nil
	default:
		c.data = make([]byte, e.Size)
		n, err := io.ReadFull(f.Open, c.data)
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return e, c, err
		}
		c.data = c.data[:n]
	}
	e.Size = int64(len(c.data))
	e.Hash, err = c.hash(ctx, e.Size)
	return e, c, err
}

func (c content) hash(ctx context.Context, size int64) (owner.Hash, error) {
	if c.file == nil {
		return owner.HashOf(ctx, bytes.NewReader(c.data), size)
	}
	if _, err := c.file.Seek(0, io.SeekStart); err != nil {
		return owner.Hash{}, err
	}
	return owner.HashOf(ctx, c.file, size)
}

// Settled returns the stamp of a file that was looked at no earlier than seen. It is zero
// if the file had changed so lately that it could change again and keep its stamp.
func Settled(stamp baseline.Stamp, seen time.Time) baseline.Stamp {
	tick := 20 * time.Millisecond
	if stamp.Changed%int64(time.Second) == 0 { // the file system may count in seconds, or in pairs of them
		tick = 3 * time.Second
	}
	if stamp.Changed > seen.Add(-tick).UnixNano() {
		return baseline.Stamp{}
	}
	return stamp
}

// setStatus gives an open file an entry's owner, attributes and mode.
func setStatus(f *os.File, e Entry) error {
	// The owner comes first, since changing it clears set-id bits.
	if isRoot {
		if err := UnlessRefused(f.Chown(int(e.UID), int(e.GID))); err != nil {
			return err
		}
	}
	if err := writeAttrs(f, e.Attrs); err != nil {
		return err
	}
	return f.Chmod(fileMode(e.Mode))
}

// UnlessRefused ignores the failure of a chown in a container that lacks the id or the right.
func UnlessRefused(err error) error {
	if errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.EINVAL) {
		return nil
	}
	return err
}

// fileMode undoes baseline.ModeOf, but for the type.
func fileMode(bits uint32) fs.FileMode {
	mode := fs.FileMode(bits).Perm()
	for i, flag := range [...]fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if bits&(0o1000<<i) != 0 {
			mode |= flag
		}
	}
	return mode
}
