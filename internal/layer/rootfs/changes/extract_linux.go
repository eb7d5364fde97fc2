package changes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// extract writes files beneath dir, with the directories that they need. It
// follows no symlink, and replaces nothing.
func extract(ctx context.Context, dir string, files []looseFile) error {
	agent := owner.New(ids.Map{})
	defer agent.Close()
	out, err := openTree(agent, dir, "")
	if err != nil {
		return err
	}
	defer out.close()
	for _, file := range files {
		if err := out.extract(ctx, file); err != nil {
			return fmt.Errorf("%q: %w", file.path, err)
		}
	}
	return nil
}

func (t *tree) extract(ctx context.Context, file looseFile) error {
	if file.isDir() {
		_, err := t.mkdirAll(file.path)
		return err
	}
	parent, err := t.mkdirAll(path.Dir(file.path))
	if err != nil {
		return err
	}
	f, err := file.from.create(ctx, parent, path.Base(file.path), file.version)
	if f != nil {
		err = f.Close()
	}
	if err != nil {
		return err
	}
	return inheritOwner(parent, path.Base(file.path))
}

// inheritOwner gives an entry of dir to the owner of dir, if the caller is root.
func inheritOwner(dir int, name string) error {
	var st unix.Stat_t
	if err := unix.Fstat(dir, &st); err != nil || os.Geteuid() != 0 {
		return err
	}
	return unlessRefused(unix.Fchownat(dir, name, int(st.Uid), int(st.Gid), unix.AT_SYMLINK_NOFOLLOW))
}

// mkdirAll is like dir, but creates the missing directories.
func (t *tree) mkdirAll(name string) (int, error) {
	fd, err := t.dir(name)
	if !errors.Is(err, unix.ENOENT) {
		return fd, err
	}
	parent, err := t.mkdirAll(path.Dir(name))
	if err == nil {
		err = unix.Mkdirat(parent, path.Base(name), 0o700)
	}
	if err == nil {
		err = inheritOwner(parent, path.Base(name))
	}
	if err != nil {
		return -1, err
	}
	return t.dir(name)
}
