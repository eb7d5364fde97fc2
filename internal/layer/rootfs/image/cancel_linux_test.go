package image_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"testing"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
)

// canceller ends a context at its first write or read, and counts the bytes
// that pass. It reads as zeros.
type canceller struct {
	cancel func()
	passed int
}

func (c *canceller) Write(p []byte) (int, error) {
	c.cancel()
	c.passed += len(p)
	return len(p), nil
}

func (c *canceller) Read(p []byte) (int, error) {
	clear(p)
	return c.Write(p)
}

func TestTarStopsWithinAFile(t *testing.T) {
	dir := t.TempDir()
	it.Must(t, errors.Join(os.WriteFile(dir+"/big", nil, 0o644), os.Truncate(dir+"/big", 64<<20)))
	ctx, cancel := context.WithCancel(t.Context())
	out := &canceller{cancel: cancel}
	if err := lease(t, image.Dir(dir)).Tar(ctx, out); !errors.Is(err, context.Canceled) || out.passed > 1<<20 {
		t.Errorf("got %v after %d bytes", err, out.passed)
	}
}

func TestTarStopsWithinADirectory(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"/a", "/b", "/c"} {
		it.Must(t, os.Symlink("target", dir+name))
	}
	ctx, cancel := context.WithCancel(t.Context())
	out := &canceller{cancel: cancel}
	if err := lease(t, image.Dir(dir)).Tar(ctx, out); !errors.Is(err, context.Canceled) || out.passed > 512 {
		t.Errorf("got %v after %d bytes", err, out.passed)
	}
}

func TestUnpackingStopsWithinAnEntry(t *testing.T) {
	// The content of a whiteout is skipped, not copied.
	for _, name := range []string{"file", ".wh.file"} {
		var header bytes.Buffer
		it.Must(t, tar.NewWriter(&header).WriteHeader(&tar.Header{Name: name, Size: 64 << 20}))
		b, err := image.NewBuilder(t.TempDir(), image.Limits{})
		it.Must(t, err)
		_, err = b.Begin(t.Context(), "")
		it.Must(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		content := &canceller{cancel: cancel}
		if err := b.AddLayer(ctx, io.MultiReader(&header, content)); !errors.Is(err, context.Canceled) || content.passed > 1<<20 {
			t.Errorf("%s: got %v after %d bytes", name, err, content.passed)
		}
		b.Close()
	}
}
