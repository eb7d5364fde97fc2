package native

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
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

	pending []listed // a stack, which keeps the entries of a directory together
	count   int
	masks   map[string]bool // by Path
	links   filetree.Links
	files   fileChecker
}

// listed is an entry that has not been opened yet.
type listed struct {
	path    string
	symlink bool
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
	err = r.entry(ctx, ".", fd)
	for err == nil && len(r.pending) > 0 {
		err = r.batch(ctx)
	}
	return err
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

func (r *treeReader) batch(ctx context.Context) error {
	rest := max(0, len(r.pending)-batchSize)
	var batch [batchSize]listed
	size := copy(batch[:], r.pending[rest:])
	r.pending = r.pending[:rest]
	openings := make([]opening, size)
	for i, e := range batch[:size] {
		openings[i] = opening{e.path, forReading}
		if e.symlink {
			openings[i].flags = unix.O_PATH | unix.O_NOFOLLOW
		}
	}
	fds, err := r.s.openBatch(ctx, "copy", func(p *plan.Plan) plan.Arg { return p.File(r.top) }, openings)
	if err != nil {
		return err
	}
	defer func() { closeBatch(fds) }()
	for _, e := range batch[:size] {
		result := fds[0]
		fds = fds[1:]
		switch {
		case result >= 0:
			err = r.entry(ctx, e.path, result)
		case unix.Errno(-result) != unix.ENOENT && !r.masks[e.path]: // Landlock hides a path by refusing it
			err = r.located(e.path, unix.Errno(-result))
		}
		if err != nil {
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
			e := listed{path.Join(name, entry.Name()), entry.Type() == fs.ModeSymlink}
			if err := filetree.CheckPath(e.path); err != nil {
				return err
			}
			if e.symlink || entry.IsDir() || entry.Type().IsRegular() {
				r.pending = append(r.pending, e)
			}
		}
	}
	return ctx.Err()
}
