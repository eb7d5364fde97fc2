package snapshot

import (
	"cmp"
	"context"
	"io"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/sandbox/sandbox/internal/sys/nofollow"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/progress"
)

// meter reports the progress of one copy. A nil meter reports nothing.
type meter struct {
	progress.Copy
	report progress.Func
}

func newMeter(ctx context.Context) *meter { return &meter{report: progress.From(ctx)} }

func (m *meter) add(files, bytes int64) {
	if m != nil {
		m.Files, m.Bytes = m.Files+files, m.Bytes+bytes
		m.report(m.Copy)
	}
}

func (m *meter) end() {
	m.Done = true
	m.report(m.Copy)
}

type meteredFile struct {
	*os.File
	meter *meter
}

func (f meteredFile) WriteAt(p []byte, at int64) (int, error) {
	f.meter.add(0, int64(len(p)))
	return f.File.WriteAt(p, at)
}

func create(dir *os.Root, name string) (*os.File, error) {
	return dir.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
}

// write makes a new file of c, with holes where c has them. The file has exactly this
// size, even if c changes meanwhile.
func (c content) write(ctx context.Context, dir *os.Root, name string, size int64, m *meter) (f *os.File, err error) {
	cloned := false
	if c.file == nil {
		f, err = create(dir, name)
	} else {
		f, cloned, err = createLike(dir, name, c.file)
	}
	switch {
	case err != nil:
	case cloned:
		m.add(0, size)
		err = f.Truncate(size)
	case c.file != nil:
		if _, err = c.file.Seek(0, io.SeekStart); err == nil {
			_, err = owner.CopySparse(ctx, meteredFile{f, m}, 0, c.file, size)
		}
		err = cmp.Or(err, f.Truncate(size))
	case size > 0 && size <= maxSmall && owner.AllZeros(c.data):
		err = f.Truncate(size)
	default:
		_, err = meteredFile{f, m}.WriteAt(c.data, 0)
	}
	if err != nil && f != nil {
		_ = f.Close()
	}
	return f, err
}

// put creates a file in dir. A directory gets its status later, from setDirectories.
func put(ctx context.Context, dir *os.Root, name string, e Entry, c content, m *meter) error {
	defer m.add(1, 0)
	switch {
	case e.IsDir():
		return dir.Mkdir(name, 0o700)
	case e.isSymlink():
		err := dir.Symlink(filepath.FromSlash(string(c.data)), name)
		if err == nil && isRoot {
			err = UnlessRefused(dir.Lchown(name, int(e.UID), int(e.GID)))
		}
		return err
	}
	f, err := c.write(ctx, dir, name, e.Size, m)
	if err != nil {
		return err
	}
	// Windows sets the time when the file is closed.
	return cmp.Or(setStatus(f, e), f.Close(), dir.Chtimes(name, time.Time{}, time.Unix(0, e.Modified)))
}

// setDirectories gives directories the status of their entries, deepest first.
func setDirectories(t *nofollow.Tree, names []string, entry func(name string) Entry) error {
	slices.Sort(names)
	for _, name := range slices.Backward(slices.Compact(names)) {
		parent, err := t.Dir(path.Dir(name))
		if err == nil {
			err = setDirectory(parent, path.Base(name), entry(name))
		}
		if err != nil {
			return pathError(name, err)
		}
	}
	return nil
}

func setDirectory(parent *os.Root, name string, e Entry) error {
	if err := cmp.Or(parent.Chmod(name, 0o700), parent.Chtimes(name, time.Time{}, time.Unix(0, e.Modified))); err != nil {
		return err
	}
	if runtime.GOOS == "windows" { // where an open directory cannot be changed
		return parent.Chmod(name, fileMode(e.Mode))
	}
	f, err := parent.Open(name + "/.")
	if err != nil {
		return err
	}
	defer f.Close()
	return cmp.Or(clearAttrs(f), setStatus(f, e))
}
