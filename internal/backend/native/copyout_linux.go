package native

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/sys/filetree"
	"github.com/sandbox/sandbox/internal/sys/nofollow"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// fileChecker is checkNotProc, once for each file system.
type fileChecker map[uint64]error

func (c fileChecker) notProc(f *os.File, info fs.FileInfo) error {
	err, known := c[owner.Device(info)]
	if !known {
		err = checkNotProc(f)
		c[owner.Device(info)] = err
	}
	return err
}

// treeReader has a child of the helper open entries in batches, so that each is opened with
// the command's rights. The caller's process only reads through those descriptors.
type treeReader struct {
	s     *session
	name  string
	top   *os.File
	visit filetree.Visit

	pending []opening // a stack, which keeps the entries of a directory together
	count   int
	masks   map[string]bool // by Path
	links   filetree.Links
	files   fileChecker
}

func (s *session) ReadTree(ctx context.Context, name string, visit filetree.Visit) error {
	top, info, err := s.open(ctx, "copy", name, unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer top.Close()
	if !info.IsDir() && !info.Mode().IsRegular() {
		return &fs.PathError{Op: "copy", Path: name, Err: backend.ErrNotRegular}
	}
	r := &treeReader{
		s: s, name: name, top: top, visit: visit,
		masks: s.masksBeneath(pathInside(top)), links: filetree.Links{}, files: fileChecker{},
	}
	fd, err := unix.FcntlInt(top.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return r.located(".", err)
	}
	if err := r.entry(ctx, ".", fd); err != nil {
		return err
	}
	return r.walk(ctx)
}

// walk visits one batch while the child opens the next.
func (r *treeReader) walk(ctx context.Context) error {
	var ready []opening
	var fds []int
	for len(r.pending) > 0 || len(ready) > 0 {
		rest := max(0, len(r.pending)-batchSize)
		next := slices.Clone(r.pending[rest:])
		r.pending = r.pending[:rest]
		wait := r.s.sendBatch(ctx, "copy", func(p *plan.Plan) plan.Arg { return p.File(r.top) }, next)
		errVisit := r.visitAll(ctx, ready, fds)
		opened, err := wait()
		if err := cmp.Or(errVisit, err); err != nil {
			closeBatch(opened)
			return err
		}
		ready, fds = next, opened
	}
	return nil
}

// masksBeneath returns the masked paths at or beneath top, relative to it.
func (s *session) masksBeneath(top string) map[string]bool {
	masks := map[string]bool{}
	add := func(name string) {
		if pathname.Within(name, top) {
			masks[path.Clean("./"+strings.TrimPrefix(name, top))] = true
		}
	}
	for _, n := range s.files.View.Masked {
		add(n.Path)
		// The workspace may be shown at another path than the host's.
		if w := s.files.View.Workspace; w != nil {
			if rest, ok := pathname.Cut(n.Path, w.Source); ok {
				add(w.Path + rest)
			}
		}
	}
	return masks
}

// located quotes the name, which a command chose.
func (r *treeReader) located(name string, err error) error {
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	return &fs.PathError{Op: "copy", Path: strconv.Quote(path.Join(r.name, name)), Err: err}
}

// visitAll takes the results of openBatch, and closes them.
func (r *treeReader) visitAll(ctx context.Context, batch []opening, fds []int) (err error) {
	for i, o := range batch {
		switch {
		case fds[i] >= 0:
			err = r.entry(ctx, o.name, fds[i])
		case unix.Errno(-fds[i]) != unix.ENOENT && !r.masks[o.name]: // Landlock hides a path by refusing it
			err = r.located(o.name, unix.Errno(-fds[i]))
		}
		if err != nil {
			closeBatch(fds[i+1:])
			return err
		}
	}
	return nil
}

// entry visits what fd really is, which may differ from what was listed, and closes fd.
func (r *treeReader) entry(ctx context.Context, name string, fd int) error {
	// On a file system that lists no types, ReadDir looks each entry up beneath this name.
	f := os.NewFile(uintptr(fd), "/proc/self/fd/"+strconv.Itoa(fd))
	defer f.Close()
	info, err := f.Stat()
	if err == nil {
		err = r.files.notProc(f, info)
	}
	if err != nil {
		return r.located(name, err)
	}
	e := filetree.Describe(name, info)
	e.Masked = r.masks[name]
	switch info.Mode().Type() {
	case fs.ModeDir:
		err = r.list(ctx, name, f)
	case fs.ModeSymlink:
		e.Target, err = targetOf(f)
	case 0:
		if e.Target = r.links.Earlier(name, info); e.Target == "" {
			err = e.SetContent(f, info)
		}
	default:
		return nil
	}
	if err != nil {
		return r.located(name, err)
	}
	return r.visit(e)
}

func (r *treeReader) list(ctx context.Context, name string, dir *os.File) error {
	for ctx.Err() == nil {
		entries, err := dir.ReadDir(1024)
		if errors.Is(err, io.EOF) || errors.Is(err, unix.ENOENT) {
			return nil
		} else if err != nil {
			return err
		}
		if r.count += len(entries); r.count > nofollow.MaxPaths {
			return filetree.ErrTooMany
		}
		for _, entry := range entries {
			o := opening{path.Join(name, entry.Name()), forReading}
			if err := filetree.CheckPath(o.name); err != nil {
				return err
			}
			switch entry.Type() {
			case fs.ModeSymlink:
				o.flags = unix.O_PATH | unix.O_NOFOLLOW
			case fs.ModeDir, 0:
			default:
				continue
			}
			r.pending = append(r.pending, o)
		}
	}
	return ctx.Err()
}
