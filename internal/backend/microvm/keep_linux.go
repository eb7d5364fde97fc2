package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// Keep copies the workspace's changed files to the host. It is for when Changes
// has failed, so it needs only the file calls, and goes on past what it cannot copy.
func (s *Session) Keep(ctx context.Context) (dir string, release func(), err error) {
	if s.policy.spec.Workspace == nil {
		return "", nil, spec.Conflict("in a microVM, Keep needs a workspace")
	}
	root, err := state.Open(s.source.Temp)
	if err != nil {
		return "", nil, err
	}
	dir = root.Name(state.KeptSuffix)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", nil, err
	}
	err = salvage(ctx, s, s.source.Lower, dir+"/"+state.WorkspaceUpper)
	return dir, func() { _ = os.RemoveAll(dir) }, inGuest(err)
}

// salvager copies the files in a session's working directory whose size or time
// differs from the host's. The guest's word on them is not trusted: only regular
// files and directories are made, within the limits of Changes.
type salvager struct {
	from     backend.Inside
	original string // the host's directory, if there is one
	seen     int
	files    []backend.FileInfo // each named by its path
	missed   []string
	cause    error
}

func salvage(ctx context.Context, from backend.Inside, original, to string) error {
	s := &salvager{from: from, original: original}
	s.list(ctx, ".", 0)
	// The small files are the likely edits, and the disk may be nearly full.
	slices.SortStableFunc(s.files, func(a, b backend.FileInfo) int { return cmp.Compare(a.Size, b.Size) })
	room := int64(changes.MaxBytes)
	for _, file := range s.files {
		err := errors.New("the files are over the limit of 16 GiB")
		if file.Size <= room {
			room -= file.Size
			err = s.copy(ctx, file, path.Join(to, file.Name))
		}
		s.note(file.Name, err)
	}
	if s.cause != nil {
		return fmt.Errorf("could not copy %s: %w", changes.Some(s.missed), s.cause)
	}
	return nil
}

func (s *salvager) note(name string, err error) {
	if err != nil {
		s.missed, s.cause = append(s.missed, name), cmp.Or(s.cause, err)
	}
}

func (s *salvager) list(ctx context.Context, dir string, depth int) {
	if depth > owner.MaxDepth {
		s.note(dir, owner.ErrTooDeep)
		return
	}
	entries, err := s.from.ReadDir(ctx, "./"+dir)
	s.seen += len(entries)
	if s.seen > changes.MaxEntries {
		entries, err = nil, errors.New("the workspace is over the limit of 1,000,000 paths")
	}
	s.note(dir, err)
	for _, entry := range entries {
		entry.Name = path.Join(dir, entry.Name)
		if entry.Mode.IsDir() {
			s.list(ctx, entry.Name, depth+1)
		} else if entry.Mode.IsRegular() && !s.unchanged(entry) {
			s.files = append(s.files, entry)
		}
	}
}

func (s *salvager) unchanged(file backend.FileInfo) bool {
	if s.original == "" {
		return false
	}
	was, err := os.Lstat(path.Join(s.original, file.Name))
	return err == nil && was.Size() == file.Size && was.ModTime().Equal(file.ModTime)
}

func (s *salvager) copy(ctx context.Context, file backend.FileInfo, to string) error {
	if err := os.MkdirAll(path.Dir(to), 0o700); err != nil {
		return err
	}
	part := to + ".sandbox-part" // so that a part is never taken for the whole
	f, err := os.OpenFile(part, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600|file.Mode&0o100)
	if err != nil {
		return err
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(s.from.ReadFile(ctx, "./"+file.Name, w, file.Size)) }()
	_, err = owner.CopySparse(ctx, f, 0, r, file.Size)
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(part)
		return err
	}
	return os.Rename(part, to)
}
