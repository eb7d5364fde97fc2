package testbox

import (
	"slices"
	"sync"
	"testing"

	"github.com/sandbox/sandbox"
)

// Events records what an observer is told. The zero value is ready.
type Events struct {
	mu   sync.Mutex
	list []sandbox.Event
}

// Add is the observer.
func (r *Events) Add(e sandbox.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.list = append(r.list, e)
}

// List returns the events so far.
func (r *Events) List() []sandbox.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.list)
}

// Kinds returns the kinds of those events, each followed by a space.
func (r *Events) Kinds() (text string) {
	for _, e := range r.List() {
		text += string(e.Kind) + " "
	}
	return text
}

// Await returns the first event that matches, once there is one.
func (r *Events) Await(t *testing.T, what string, matches func(sandbox.Event) bool) sandbox.Event {
	t.Helper()
	i := -1
	Eventually(t, "the observer hears of "+what, func() bool {
		i = slices.IndexFunc(r.List(), matches)
		return i >= 0
	})
	return r.List()[i]
}
