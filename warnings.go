package sandbox

import (
	"slices"
	"sync"
)

// maxWarnings bounds the memory of a Sandbox, because commands can cause new
// warnings by changing files.
const maxWarnings = 100

// warnings is a set of warnings, oldest first. Every sandbox that opens reports the
// same ones again, so repeats are dropped.
type warnings struct {
	mu    sync.Mutex
	texts []string
}

// add records text, and reports whether it is new.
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
	isNew := c.warnings.add(text)
	if isNew {
		c.logger.Warn("sandbox: " + text)
	}
}
