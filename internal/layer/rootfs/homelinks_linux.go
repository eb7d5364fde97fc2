package rootfs

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// maxWriteBack bounds a copy that nothing can interrupt.
const maxWriteBack = 256 << 20

// mending keeps two commands that end together from mending the same symlink.
var mending sync.Mutex

// MendHomeLinks saves the writes that missed a grant in a sandbox without mounts.
// Landlock cannot protect one entry of a writable directory, so a command can
// replace the symlink that leads from its private home to a grant. What it wrote
// in the symlink's place would end with the sandbox.
func (f *Files) MendHomeLinks() error {
	var errs []error
	for _, n := range f.View.Nodes {
		if rest, inHome := pathname.Cut(n.Path, f.Policy.Home); inHome && n.ToGrant {
			errs = append(errs, f.mendHomeLink(rest[1:], n.Source))
		}
	}
	return errors.Join(errs...)
}

// mendHomeLink passes a file that has replaced a symlink on to the grant, and
// puts the symlink back for later commands.
func (f *Files) mendHomeLink(name, grant string) error {
	// The command may have put symlinks anywhere in its state directory.
	state, err := os.OpenRoot(f.PrivateDir())
	if err != nil {
		return err
	}
	defer state.Close()
	link := path.Join(path.Base(f.Home()), name)
	mending.Lock()
	defer mending.Unlock()
	if target, _ := state.Readlink(link); target == grant {
		return nil
	}
	err = f.writeBack(f.Home()+"/"+name, grant)
	if err == nil {
		err = state.Remove(link)
	} else {
		_ = state.Rename(link, link+".replaced-"+rand.Text()) // for a later command to save
		err = fmt.Errorf("the command removed or replaced ~/%s, which was only a symlink to %s, so nothing that it then wrote there "+
			"reached the host (%w); have it use that path", name, grant, err)
	}
	return errors.Join(err, state.MkdirAll(path.Dir(link), 0o700), state.Symlink(grant, link))
}

// writeBack copies a regular file over a granted one that commands may write to.
func (f *Files) writeBack(name, grant string) error {
	n := f.View.Granted(grant)
	if n == nil || !n.Writable || !n.Mode.IsRegular() {
		return errors.New("the grant is not a writable file")
	}
	from, size, err := openRegular(name, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer from.Close()
	if size > maxWriteBack {
		return fmt.Errorf("it is larger than %d MiB", maxWriteBack>>20)
	}
	to, _, err := openRegular(n.Source, unix.O_WRONLY)
	if err != nil {
		return err
	}
	size, err = io.Copy(to, io.LimitReader(from, size))
	if err == nil {
		err = to.Truncate(size)
	}
	return errors.Join(err, to.Close())
}

// openRegular follows no symlink, and does not block on a FIFO.
func openRegular(name string, flags uint64) (file *os.File, size int64, err error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, name, &unix.OpenHow{Flags: flags | unix.O_CLOEXEC | unix.O_NONBLOCK, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, 0, err
	}
	file = os.NewFile(uintptr(fd), name)
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return nil, 0, errors.New("it is not a regular file")
	}
	return file, info.Size(), nil
}
