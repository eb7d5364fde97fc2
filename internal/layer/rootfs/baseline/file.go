package baseline

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// errReplaced says that a file was replaced between a look at it and its opening.
var errReplaced = errors.New("it was replaced meanwhile")

// ModeOf converts a mode to the bits of st_mode. A type other than a directory, a regular
// file or a symlink becomes a FIFO, since none of those is ever copied.
func ModeOf(mode fs.FileMode) uint32 {
	bits := uint32(mode.Perm())
	for i, flag := range [...]fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if mode&flag != 0 {
			bits |= 0o1000 << i
		}
	}
	switch mode.Type() {
	case fs.ModeDir:
		return bits | TypeDir
	case fs.ModeSymlink:
		return 0o777 | TypeLink
	case 0:
		return bits | TypeFile
	}
	return bits | 0o010000
}

// file is an entry of an open directory, as a Sync found it.
type file struct {
	State
	dir  *os.Root // nil if the directory itself does not exist
	name string
	info fs.FileInfo // nil if the file does not exist
}

func lookAt(dir *os.Root, name string) (*file, error) {
	f := &file{dir: dir, name: name}
	if dir == nil {
		return f, nil
	}
	info, err := dir.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	} else if err != nil {
		return nil, err
	}
	f.info, f.Mode = info, ModeOf(info.Mode())
	if f.IsBlob() {
		f.Size = info.Size()
	}
	return f, nil
}

// enter opens the directory, or returns nil if the file is not one.
//
// An os.Root follows the symlinks that stay inside it, and one of those could lead to a
// masked file. So enter and open check that they have opened the file that lookAt saw.
func (f *file) enter() (*os.Root, error) {
	if !f.IsDir() {
		return nil, nil
	}
	dir, err := f.dir.OpenRoot(f.name + "/.") // the dot keeps a FIFO in its place from blocking the call
	if err != nil {
		return nil, err
	}
	info, err := dir.Stat(".")
	if err == nil && !os.SameFile(info, f.info) {
		err = errReplaced
	}
	if err != nil {
		dir.Close()
		return nil, err
	}
	return dir, nil
}

// open returns the content of a regular file, or the target of a symlink.
func (f *file) open() (io.ReadCloser, error) {
	if f.Mode&TypeMask == TypeLink {
		target, err := f.dir.Readlink(f.name)
		target = filepath.ToSlash(target)
		f.Size = int64(len(target))
		return io.NopCloser(strings.NewReader(target)), err
	}
	opened, err := f.dir.OpenFile(f.name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	if info, err := opened.Stat(); err != nil || !os.SameFile(info, f.info) {
		opened.Close()
		return nil, errReplaced
	}
	return opened, nil
}

// read sets the file's hash. It returns the content too, if that is small enough to keep.
func (f *file) read(ctx context.Context) (content []byte, err error) {
	if !f.IsBlob() {
		return nil, nil
	}
	r, err := f.open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	if f.Size > MaxContent {
		f.Hash, err = owner.HashOf(ctx, r, f.Size)
		return nil, err
	}
	buf := bytes.NewBuffer(make([]byte, 0, f.Size+bytes.MinRead))
	_, err = buf.ReadFrom(io.LimitReader(r, f.Size))
	f.Size, f.Hash = int64(buf.Len()), hashOf(buf.Bytes())
	return buf.Bytes(), err
}
