// Package shortage recognises a passing lack of descriptors or kernel memory.
package shortage

import (
	"context"
	"errors"
	"syscall"
	"time"
)

// Is reports whether err comes from a lack of descriptors or of kernel
// memory, which may pass at any moment.
func Is(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) ||
		errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.ENOBUFS)
}

// Persist repeats a call for as long as it meets a shortage, or until ctx ends.
// It is for calls whose failure nobody could act on, such as a timeout's kill.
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
