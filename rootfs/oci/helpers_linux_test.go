package oci_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/rootfs/oci"
)

type store struct {
	*testing.T
	dir string
}

func newStore(t *testing.T) store {
	// Keeps the registry client from the real user's credentials.
	for _, name := range []string{"HOME", "DOCKER_CONFIG", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR"} {
		t.Setenv(name, t.TempDir())
	}
	return store{t, it.TempDir(t)}
}

func (s store) try(ref string, opts ...oci.Option) (rootfs.Image, error) {
	return oci.Open(s.Context(), ref, append(opts, oci.WithStore(s.dir))...)
}

func (s store) open(ref string, opts ...oci.Option) rootfs.Image {
	s.Helper()
	img, err := s.try(ref, opts...)
	it.Must(s, err)
	return img
}

func (s store) list() []oci.Info {
	s.Helper()
	all, err := oci.List(s.Context(), oci.WithStore(s.dir))
	it.Must(s, err)
	return all
}

func (s store) prune() []oci.Info {
	s.Helper()
	removed, err := oci.Prune(s.Context(), 0, oci.WithStore(s.dir))
	it.Must(s, err)
	return removed
}

func (s store) lease(img rootfs.Image, user string) *image.Lease {
	s.Helper()
	l, err := image.Image(img).Acquire(s.Context(), user)
	it.Must(s, err)
	s.Cleanup(l.Release)
	return l
}

// refuses checks for an error with these words, that left nothing behind.
func (s store) refuses(ref, words string, opts ...oci.Option) {
	s.Helper()
	if _, err := s.try(ref, opts...); err == nil || !strings.Contains(err.Error(), words) {
		s.Errorf("got %v, want an error about %q", err, words)
	}
	s.isEmpty()
}

func (s store) isEmpty() {
	s.Helper()
	if left, _ := filepath.Glob(filepath.Join(s.dir, "*", "*")); len(left) > 0 {
		s.Errorf("left in the store: %q", left)
	}
}

// holds compares an image's files, by content, and its links, as "-> target".
func (s store) holds(img rootfs.Image, want map[string]string) {
	s.Helper()
	l := s.lease(img, "")
	defer l.Release()
	got := map[string]string{}
	for _, e := range entries(s.T, l) {
		switch e.Typeflag {
		case tar.TypeReg:
			got[e.Name] = e.Content
		case tar.TypeLink:
			got[e.Name] = got[e.Linkname]
		case tar.TypeSymlink:
			got[e.Name] = "-> " + e.Linkname
		}
	}
	if !maps.Equal(got, want) {
		s.Errorf("the image holds %.80q, want %.80q", got, want)
	}
}

func entries(t *testing.T, l *image.Lease) (all []it.Entry) {
	t.Helper()
	var buf bytes.Buffer
	it.Must(t, l.Tar(t.Context(), &buf))
	for tr := tar.NewReader(&buf); ; {
		h, err := tr.Next()
		if errors.Is(err, io.EOF) {
			return all
		}
		it.Must(t, err)
		content, err := io.ReadAll(tr)
		it.Must(t, err)
		all = append(all, it.Entry{Header: *h, Content: string(content)})
	}
}

func write(t *testing.T, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	it.Must(t, os.WriteFile(path, data, 0o644))
	return path
}

// dockerSave names the images test:0, test:1 and so on.
func dockerSave(t *testing.T, images ...v1.Image) []byte {
	t.Helper()
	byTag := map[name.Tag]v1.Image{}
	for i, img := range images {
		tag, err := name.NewTag(fmt.Sprint("test:", i))
		it.Must(t, err)
		byTag[tag] = img
	}
	var buf bytes.Buffer
	it.Must(t, tarball.MultiWrite(byTag, &buf))
	return buf.Bytes()
}

func layered(t *testing.T, layers ...[]it.Entry) string {
	t.Helper()
	var tars [][]byte
	for _, l := range layers {
		tars = append(tars, it.Tar(t, l...))
	}
	return write(t, "image.tar", dockerSave(t, it.Image(t, v1.Config{}, tars...)))
}

func oneFile(t *testing.T, content string) v1.Image {
	return it.Image(t, v1.Config{}, it.Tar(t, it.File("f", content)))
}
