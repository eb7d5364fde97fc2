package state

import (
	"crypto/rand"
	"os"
	"path/filepath"

	"github.com/sandbox/sandbox/internal/sys/ids"
)

// Beside returns the root that path, which came from New or Name, lies in.
func Beside(path string) *Root { return &Root{filepath.Dir(path)} }

// Name returns an unused path in the base for something that the user is meant to find.
// Sweep never removes it.
func (r *Root) Name(suffix string) string {
	return filepath.Join(r.base, "sandbox-"+rand.Text()[:10]+suffix)
}

// Publish calls write to create a file or a directory at a temporary path, and then
// renames it to final. So final is either complete or missing, and a sweep removes what
// a crash leaves.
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
