package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

func TestNewContextBoundsOnlyTheCall(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	sb, err := sandbox.NewContext(ctx, sandbox.WithPool(1))
	cancel()
	testbox.SkipIfUnsupported(t, err)
	if err != nil {
		t.Fatal(err)
	}
	defer sb.Close()
	for range 2 { // the pooled sandbox, and its replacement
		if res, err := sb.Run(t.Context(), sandbox.Command("true")); err != nil || res.Err() != nil {
			t.Errorf("after the cancel: %v, %v", res, err)
		}
	}
}

// countdownContext cancels itself when its Err has been called a number of times.
// That stops the code under test in mid-work, without any timing.
type countdownContext struct {
	context.Context
	cancel context.CancelFunc
	left   atomic.Int64
}

func (c *countdownContext) Err() error {
	if c.left.Add(-1) == 0 {
		c.cancel()
	}
	return c.Context.Err()
}

func TestNewContextStopsCopyingAnImage(t *testing.T) {
	testenv.Root(t)
	const files = 200
	dir := t.TempDir()
	for i := range files {
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), []byte("x"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	session, err := testbox.New(t, sandbox.WithOverlay(rootfs.Dir(dir))).Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	saved, err := session.Save(t.Context(), filepath.Join(t.TempDir(), "saved"))
	if err != nil {
		t.Fatal(err)
	}
	// An image whose files have the wrong owner is copied before its first use.
	roots, _ := filepath.Glob(saved.String() + "/layers/0/trees/*/rootfs")
	if err := os.Chown(roots[0], 4321, 4321); err != nil {
		t.Fatal(err)
	}
	image := sandbox.WithOverlay(saved)

	ctx := new(countdownContext)
	ctx.Context, ctx.cancel = context.WithCancel(t.Context())
	defer ctx.cancel()
	ctx.left.Store(files / 2)
	sb, err := sandbox.NewContext(ctx, image)
	if sb != nil {
		defer sb.Close()
	}
	if sb != nil || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want only the context's error", err)
	}
	testbox.New(t, image) // the half-made copy does not get in the way of the next
}
