package dockerfile_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/dockerfile"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/rootfs/oci"
)

var must = imagetest.Must

// rig is a store in which "base" is a busybox image.
type rig struct{ store, archive string }

func newRig(t *testing.T) *rig {
	dir := imagetest.TempDir(t)
	r := &rig{store: filepath.Join(dir, "store"), archive: filepath.Join(dir, "base.tar")}
	entries := []imagetest.Entry{imagetest.Dir("bin"), imagetest.Dir("etc"), imagetest.Dir("home")}
	must(t, os.WriteFile(r.archive, imagetest.Tar(t, append(entries, imagetest.Busybox(t)...)...), 0o644))
	r.build(t, contextOf(t, "FROM "+r.archive), dockerfile.WithTag("base"))
	return r
}

// contextOf makes a context from a Dockerfile, and pairs of a name and a content.
func contextOf(t *testing.T, text string, pairs ...string) string {
	files := map[string]string{"Dockerfile": text}
	for i := 0; i < len(pairs); i += 2 {
		files[pairs[i]] = pairs[i+1]
	}
	return testbox.MakeTree(t, files)
}

func (r *rig) try(ctx context.Context, dir string, opts ...dockerfile.Option) (rootfs.Image, string, error) {
	var output bytes.Buffer
	own := []dockerfile.Option{dockerfile.WithImages(oci.WithStore(r.store), oci.WithPull(oci.PullNever)), dockerfile.WithOutput(&output)}
	img, err := dockerfile.Build(ctx, dir, append(own, opts...)...)
	return img, output.String(), err
}

func (r *rig) build(t *testing.T, dir string, opts ...dockerfile.Option) (rootfs.Image, string) {
	t.Helper()
	img, output, err := r.try(t.Context(), dir, opts...)
	testbox.SkipIfUnsupported(t, err)
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return img, output
}

// fail returns the error of a build that must fail at a line, with a message that has want in it.
func (r *rig) fail(t *testing.T, dir string, line int, want string, opts ...dockerfile.Option) dockerfile.Error {
	t.Helper()
	_, output, err := r.try(t.Context(), dir, opts...)
	testbox.SkipIfUnsupported(t, err)
	failure, ok := errors.AsType[*dockerfile.Error](err)
	if !ok || failure.Line != line || !strings.Contains(failure.Err.Error(), want) {
		t.Fatalf("got %v, want %q at line %d\n%s", err, want, line, output)
	}
	return *failure
}

// listing describes each file of an image, by name.
type listing map[string]string

// add describes a file but for its time.
func (l listing) add(h *tar.Header, content io.Reader) error {
	name := filepath.Join("/", h.Name)
	text := fmt.Sprintf("%v %d:%d", h.FileInfo().Mode(), h.Uid, h.Gid)
	switch h.Typeflag {
	case tar.TypeSymlink:
		text = fmt.Sprintf("%d:%d -> %s", h.Uid, h.Gid, h.Linkname)
	case tar.TypeLink:
		text = "= " + filepath.Join("/", h.Linkname)
	case tar.TypeReg:
		data, err := io.ReadAll(content)
		if err != nil {
			return err
		}
		if len(data) > 1000 {
			data = fmt.Appendf(nil, "%d bytes", len(data))
		}
		text += fmt.Sprintf(" %q", data)
	}
	if name != "/" {
		l[name] = text
	}
	return nil
}

func filesOf(t *testing.T, img rootfs.Image) listing {
	t.Helper()
	tree, err := image.Image(img).Open(t.Context())
	must(t, err)
	defer tree.Close()
	l := listing{}
	must(t, tree.Walk(t.Context(), "/", l.add))
	return l
}

// wantFiles takes pairs of a name and the end of its description, which is "" for a missing file.
func wantFiles(t *testing.T, img rootfs.Image, pairs ...string) {
	t.Helper()
	files := filesOf(t, img)
	for i := 0; i < len(pairs); i += 2 {
		if got, want := files[pairs[i]], pairs[i+1]; !strings.HasSuffix(got, want) || want == "" && got != "" {
			t.Errorf("%s is %q, want %q", pairs[i], got, want)
		}
	}
}
