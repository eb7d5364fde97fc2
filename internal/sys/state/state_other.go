//go:build !linux

package state

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/lockdir"
)

// The names in this file are documented in their versions for Linux.

func defaultBase() (string, error) { return os.TempDir(), nil }

func Lasting() string { return "" }

func (r *Root) New() (string, error) {
	for {
		dir := Orphan(r.base)
		err := lockdir.Make(dir)
		if err == nil {
			return dir, nil
		}
		if !errors.Is(err, lockdir.ErrLocked) {
			return "", fmt.Errorf("state directory: %w", err)
		}
	}
}

func Remove(dir string, _ ids.Map) error { return lockdir.Remove(dir) }

func Sweep(base string) {
	if r, err := At(base); err == nil {
		lockdir.Sweep(r.base, Sweeps)
	}
}

func TempFile(base string) (*os.File, error) {
	r, err := At(base)
	if err != nil {
		return nil, err
	}
	flags := os.O_RDWR | os.O_CREATE | os.O_EXCL
	if runtime.GOOS == "windows" {
		const deleteOnClose = 0x04000000 // FILE_FLAG_DELETE_ON_CLOSE, which os.OpenFile passes on
		return os.OpenFile(Orphan(r.base), flags|deleteOnClose, 0o600)
	}
	f, err := os.OpenFile(Orphan(r.base), flags, 0o600)
	if err == nil {
		_ = os.Remove(f.Name())
	}
	return f, err
}

// Keeper leaves kept work where it is, since a symlink needs a privilege on Windows.
type Keeper struct {
	mu    sync.Mutex
	holds int
}

func (k *Keeper) Keep(dir string) (at string, release func(), err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := lockdir.Keep(dir); err != nil {
		return "", nil, fmt.Errorf("state directory: %w", err)
	}
	k.holds++
	return dir, sync.OnceFunc(func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.holds--
		if k.holds == 0 {
			_ = lockdir.Unkeep(dir) // which at worst keeps the work
		}
	}), nil
}

func (k *Keeper) Remove(dir string, m ids.Map) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.holds == 0 {
		return Remove(dir, m)
	}
	lockdir.Abandon(dir)
	return nil
}
