package backend

import (
	"sync"

	"github.com/sandbox/sandbox/internal/spec"
)

// Running is the set of a session's running commands, each known by its list of
// denials. The zero value is empty.
type Running struct {
	mu       sync.Mutex
	commands map[*spec.Denials]bool
}

// Add adds a command.
func (r *Running) Add(denials *spec.Denials) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.commands == nil {
		r.commands = map[*spec.Denials]bool{}
	}
	r.commands[denials] = true
}

// Remove removes a command.
func (r *Running) Remove(denials *spec.Denials) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.commands, denials)
}

// Any reports whether any command is running.
func (r *Running) Any() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.commands) > 0
}

// Deny tells every running command of a denial. A refused connection or a full disk
// does not show which command it came from.
func (r *Running) Deny(d spec.Denial) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for denials := range r.commands {
		denials.Add(d)
	}
}
