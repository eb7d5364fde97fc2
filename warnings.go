package sandbox

import (
	"slices"
	"sync"
)

// maxWarnings bounds what commands, by changing files, can make a Sandbox keep.
const maxWarnings = 100

// warnings holds each warning once, although every sandbox that opens repeats it.
type warnings struct {
	mu    sync.Mutex
	texts []string
}

// add reports whether text is new.
func (w *warnings) add(text string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if slices.Contains(w.texts, text) {
		return false
	}
	if len(w.texts) == maxWarnings {
		w.texts = slices.Delete(w.texts, 0, 1)
	}
	w.texts = append(w.texts, text)
	return true
}

func (w *warnings) list() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.texts)
}

func (c *config) warn(text string) {
	if c.warnings.add(text) {
		c.logger.Warn("sandbox: " + text)
	}
}
