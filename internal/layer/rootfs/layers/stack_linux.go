package layers

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// maxNames bounds the entries of one directory.
const maxNames = 2_000_000

var errTooMany = errors.New("a directory has more than 2,000,000 entries")

// Dir is one directory of a stack, as the layers that have it show it together.
type Dir struct {
	agent *owner.Agent
	fds   []int // top first
	// Opaque says that the directory hides its namesake beneath the stack.
	Opaque bool
}

func (d *Dir) close() {
	for _, fd := range d.fds {
		unix.Close(fd)
	}
}

// Names returns the directory's sorted names, including those of whiteouts.
func (d *Dir) Names() (names []string, err error) {
	for _, fd := range d.fds {
		if _, err := unix.Seek(fd, 0, 0); err != nil {
			return nil, err
		}
		err := owner.Names(fd, func(name string) error {
			names = append(names, name)
			if len(names) > maxNames {
				return errTooMany
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// Stat describes the topmost entry of that name, and returns the directory that has it.
func (d *Dir) Stat(name string) (dir int, st unix.Stat_t, err error) {
	for _, fd := range d.fds {
		st, err = d.agent.Stat(fd, name)
		if !errors.Is(err, unix.ENOENT) {
			return fd, st, err
		}
	}
	return -1, st, unix.ENOENT
}

// enter opens a subdirectory. It has no layers if the stack lacks it.
func (d *Dir) enter(name string) (*Dir, error) {
	sub := &Dir{agent: d.agent}
	for _, fd := range d.fds {
		child, err := d.agent.OpenDir(fd, name)
		switch {
		case errors.Is(err, unix.ENOENT):
			continue
		case owner.Gone(err): // a whiteout or a file, which hides all below it
			sub.Opaque, err = true, nil
		case err == nil:
			sub.fds = append(sub.fds, child)
			sub.Opaque, err = d.agent.Opaque(child)
		}
		if err != nil {
			sub.close()
			return nil, err
		}
		if sub.Opaque {
			break
		}
	}
	return sub, nil
}

// Stack reads layers as one. It keeps the directories of the last path open, which makes
// visits in sorted order cheap.
type Stack struct {
	dirs  []*Dir // the top, then one for each of names
	names []string
}

// Open opens layers, which are given top first. One that does not exist counts as empty.
func Open(agent *owner.Agent, layers ...string) (*Stack, error) {
	top := &Dir{agent: agent}
	for _, layer := range layers {
		// The path is the caller's own, and may lead through /proc/self/fd.
		at, err := unix.Open(layer, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if errors.Is(err, unix.ENOENT) {
			continue
		}
		fd := -1
		if err == nil {
			fd, err = agent.OpenDir(at, ".")
			unix.Close(at)
		}
		if err != nil {
			top.close()
			return nil, &fs.PathError{Op: "open", Path: layer, Err: err}
		}
		top.fds = append(top.fds, fd)
	}
	return &Stack{dirs: []*Dir{top}}, nil
}

// Close closes the stack's directories.
func (s *Stack) Close() {
	s.keep(0)
	s.dirs[0].close()
}

func (s *Stack) keep(levels int) {
	for _, d := range s.dirs[levels+1:] {
		d.close()
	}
	s.dirs, s.names = s.dirs[:levels+1], s.names[:levels]
}

// Dir returns a directory, which is valid until the stack's next call.
func (s *Stack) Dir(name string) (*Dir, error) {
	level := 0
	for part := range strings.SplitSeq(name, "/") {
		if part == "." {
			break
		}
		if level == len(s.names) || s.names[level] != part {
			s.keep(level)
			d, err := s.dirs[level].enter(part)
			if err != nil {
				return nil, err
			}
			s.dirs, s.names = append(s.dirs, d), append(s.names, part)
		}
		level++
	}
	s.keep(level)
	return s.dirs[level], nil
}

// Stat is like [Dir.Stat], for a path.
func (s *Stack) Stat(name string) (dir int, st unix.Stat_t, err error) {
	d, err := s.Dir(path.Dir(name))
	if err != nil {
		return -1, st, err
	}
	return d.Stat(path.Base(name))
}

// Transparent reports whether what lies beneath the stack shows at a path, because no
// layer has or hides it.
func (s *Stack) Transparent(name string) bool {
	_, _, err := s.Stat(name)
	return errors.Is(err, unix.ENOENT) && !slices.ContainsFunc(s.dirs, func(d *Dir) bool { return d.Opaque })
}
