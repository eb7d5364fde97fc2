package changes

import (
	"context"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/layers"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// written is what a session has written: its upper layer and its frozen ones, read as one.
// Its methods are those of a tree.
type written struct {
	agent *owner.Agent
	stack *layers.Stack
}

func openWritten(agent *owner.Agent, src *Source) (*written, error) {
	// A stack takes a missing layer for an empty one, which would hide a loss of work.
	if err := unix.Access(src.Upper, unix.F_OK); err != nil && src.Upper != "" {
		return nil, &fs.PathError{Op: "open", Path: src.Upper, Err: err}
	}
	stack, err := layers.Open(agent, append([]string{src.Upper}, src.Frozen...)...)
	return &written{agent, stack}, err
}

func (w *written) close() { w.stack.Close() }

func (w *written) stat(name string) (unix.Stat_t, error) {
	_, st, err := w.stack.Stat(name)
	return st, err
}

func (w *written) list(name string) ([]string, error) {
	dir, err := w.stack.Dir(name)
	if err != nil {
		return nil, err
	}
	return dir.Names()
}

func (w *written) opaque(name string) (bool, error) {
	dir, err := w.stack.Dir(name)
	return err == nil && dir.Opaque, err
}

// holder returns the directory, of the topmost layer that has a path, as a tree that needs
// no closing.
func (w *written) holder(name string) (*tree, error) {
	dir, _, err := w.stack.Stat(name)
	return &tree{agent: w.agent, fds: []int{dir}, findWriters: true}, err
}

func (w *written) look(ctx context.Context, name string, into sink) (snapshot, error) {
	dir, err := w.holder(name)
	if owner.Gone(err) {
		return snapshot{}, nil
	} else if err != nil {
		return snapshot{}, err
	}
	s, err := dir.look(ctx, path.Base(name), into)
	if s.written == 0 && s.exists() {
		s.written = layers.Written(-1, &s.stat)
	}
	if err == nil && s.isDir() {
		if d, err := w.stack.Dir(name); err == nil && d.Opaque {
			s.written = d.Written(&s.stat)
		}
	}
	return s, err
}

func (w *written) readFile(name string, limit int64) []byte {
	dir, err := w.holder(name)
	if err != nil {
		return nil
	}
	return dir.readFile(path.Base(name), limit)
}
