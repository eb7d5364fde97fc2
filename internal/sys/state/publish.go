package state

import (
	"crypto/rand"
	"os"
	"path/filepath"

	"github.com/sandbox/sandbox/internal/sys/ids"
)

// Beside returns the root that path, which came from New or Name, lies in.
func Beside(path string) *Root { return &Root{filepath.Dir(path)} }

// Name returns an unused path in the base for something that people are to find,
// and that is never swept.
func (r *Root) Name(suffix string) string {
	return filepath.Join(r.base, "sandbox-"+rand.Text()[:10]+suffix)
}

// Publish has write make a file or a directory at a path that a sweep would
// remove, and then renames it to final, which so is whole or missing.
func (r *Root) Publish(final string, write func(path string) error) error {
	dir, err := r.New()
	if err != nil {
		return err
	}
	defer func() { _ = Remove(dir, ids.Map{}) }()
	draft := filepath.Join(dir, "draft")
	if err := write(draft); err != nil {
		return err
	}
	return os.Rename(draft, final)
}
