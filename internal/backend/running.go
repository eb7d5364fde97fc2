package backend

import (
	"sync"

	"github.com/sandbox/sandbox/internal/spec"
)

// Running is the set of a session's running commands, each known by its list of
// denials. The zero value is empty.
type Running struct {
	mu       sync.Mutex
	commands map[*spec.Denials]uint64 // to the command's number, or 0
}

// Add adds a command.
func (r *Running) Add(denials *spec.Denials) { r.AddNumbered(0, denials) }

// AddNumbered adds a command that DenyOne can name.
func (r *Running) AddNumbered(n uint64, denials *spec.Denials) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.commands == nil {
		r.commands = map[*spec.Denials]uint64{}
	}
	r.commands[denials] = n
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

// Deny tells every running command of a denial whose cause is not known, as with a full disk.
func (r *Running) Deny(d spec.Denial) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for denials := range r.commands {
		denials.AddQuietly(d)
	}
}

// DenyOne tells the command with the number n of a denial, if that command is running.
func (r *Running) DenyOne(n uint64, d spec.Denial) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for denials, number := range r.commands {
		if number == n {
			denials.AddQuietly(d)
		}
	}
}
