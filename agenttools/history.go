package agenttools

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// history keeps a session in step with the host.
type history struct {
	// editing is held from the moment that an edit reads its files until it has written them.
	// A Sync in between would make the edit replace the person's version without a conflict.
	editing sync.Mutex
}

// look takes in the host's edits before a call that only reads. If that fails the call still
// runs, since it may be the cure, and its reply carries the notes.
func (s *Set) look(ctx context.Context) (notes []string) {
	s.history.editing.Lock()
	defer s.history.editing.Unlock()
	return s.sync(ctx)
}

func (s *Set) sync(ctx context.Context) (notes []string) {
	// A note on every call would only be noise in a sandbox that can never sync.
	if err := s.session.Sync(ctx); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return []string{fmt.Sprintf("the user's latest edits may be missing here: %.500s", err)}
	}
	return nil
}

// edit takes in the host's edits, and then calls do, which reads files and writes them back.
// label names the call, and paths are the files that it may change.
func (s *Set) edit(ctx context.Context, label string, paths []string, do func() error) (notes []string, err error) {
	s.history.editing.Lock()
	defer s.history.editing.Unlock()
	return s.sync(ctx), do()
}

// beginCommand takes in the host's edits before a command, which may change any file. label
// names the call. The caller calls ended once the command has ended, or has failed to start.
func (s *Set) beginCommand(ctx context.Context, label string) (notes []string, ended func()) {
	return s.look(ctx), func() {}
}
