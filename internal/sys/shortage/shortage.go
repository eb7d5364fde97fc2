// Package shortage recognises a temporary lack of file descriptors or kernel memory.
package shortage

import (
	"context"
	"errors"
	"syscall"
	"time"
)

// Is reports whether err comes from a lack of file descriptors or kernel memory, so that
// the same call may succeed a moment later.
func Is(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) ||
		errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.ENOBUFS)
}

// Persist repeats a call for as long as it fails with a shortage, or until ctx ends. It
// is for calls whose failure no caller could handle, such as the kill after a timeout.
func Persist(ctx context.Context, call func() error) error {
	for {
		err := call()
		if !Is(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(20 * time.Millisecond):
		}
	}
}
