package oci_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/rootfs/oci"
)

func compress(t *testing.T, format string, data []byte) []byte {
	var buf bytes.Buffer
	var w io.WriteCloser
	var err error
	switch format {
	case "none":
		return data
	case "gzip":
		w = gzip.NewWriter(&buf)
	case "zstd":
		w, err = zstd.NewWriter(&buf)
	case "xz":
		w, err = xz.NewWriter(&buf)
	}
	it.Must(t, err)
	_, err = w.Write(data)
	it.Must(t, errors.Join(err, w.Close()))
	return buf.Bytes()
}

// newLayout names the images a, b and so on.
func newLayout(t *testing.T, images ...v1.Image) string {
	dir := t.TempDir()
	p, err := layout.Write(dir, empty.Index)
	it.Must(t, err)
	for i, img := range images {
		it.Must(t, p.AppendImage(img, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": string(rune('a' + i))})))
	}
	return dir
}

func tarOf(t *testing.T, dir string) []byte {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	it.Must(t, errors.Join(w.AddFS(os.DirFS(dir)), w.Close()))
	return buf.Bytes()
}

func TestArchives(t *testing.T) {
	testenv.Slow(t)
	config := v1.Config{Env: []string{"A=1", "bad"}, User: "7:8", WorkingDir: "work/../app"}
	layer := it.Tar(t, it.File("etc/f", "x"))
	img := it.Image(t, config, layer, layer)
	for kind, data := range map[string][]byte{"root": layer, "docker": dockerSave(t, img), "layout": tarOf(t, newLayout(t, img))} {
		for _, format := range []string{"none", "gzip", "zstd", "xz"} {
			t.Run(kind+"/"+format, func(t *testing.T) {
				s := newStore(t)
				got := s.open(write(t, "a file", compress(t, format, data)))
				s.holds(got, map[string]string{"etc/f": "x"})
				if l := s.lease(got, ""); kind != "root" && (!slices.Equal(l.Env, []string{"A=1"}) || l.UID != 7 || l.GID != 8 || l.WorkingDir != "/app") {
					t.Errorf("got %q, %+v, %q", l.Env, l.User, l.WorkingDir)
				}
				packed := compress(t, format, data)
				newStore(t).refuses(write(t, "cut.tar", packed[:len(packed)*2/5]), "")
			})
		}
	}
}

func TestPickOneOfSeveral(t *testing.T) {
	one, two := oneFile(t, "1"), oneFile(t, "2")
	for path, name := range map[string]string{write(t, "x.tar", dockerSave(t, one, two)): "test:1", newLayout(t, one, two): "b"} {
		s := newStore(t)
		s.refuses(path, name)
		s.refuses(path+":other", "no image of that name")
		s.holds(s.open(path+":"+name), map[string]string{"f": "2"})
	}
}

func TestBadFiles(t *testing.T) {
	root := it.Tar(t, it.Dir("etc"), it.File("etc/a", "1"), it.File("etc/b", strings.Repeat("2", 2000)))
	fifo := filepath.Join(t.TempDir(), "fifo")
	it.Must(t, syscall.Mkfifo(fifo, 0o600))
	for ref, words := range map[string]string{
		"":                                       "no reference",
		"UPPER case":                             "a path must start with",
		"./missing":                              "no such file",
		"missing.tar":                            "no such file",
		fifo:                                     "neither a directory nor",
		write(t, "empty", nil):                   "empty",
		write(t, "text", []byte("hello")):        "not a tar archive",
		write(t, "inside a file", root[:2500]):   "truncated",
		write(t, "between entries", root[:1536]): "truncated",
		write(t, "root", root) + ":name":         "no named images",
		write(t, "x", it.Tar(t, it.File("manifest.json", "{"))):                      "bad manifest.json",
		write(t, "x", it.Tar(t, it.File("manifest.json", `[{"Config":"../../x"}]`))): "does not exist",
	} {
		newStore(t).refuses(ref, words, oci.WithPull(oci.PullNever))
	}
	for words, opt := range map[string]oci.Option{"platform": oci.WithPlatform("windows"), "pull policy": oci.WithPull("x"), "negative": oci.WithLimits(-1, 0)} {
		newStore(t).refuses("./x", words, opt)
	}
}

func TestEveryBlobOfALayoutIsChecked(t *testing.T) {
	dir := newLayout(t, oneFile(t, "content"))
	blobs, _ := filepath.Glob(dir + "/blobs/sha256/*")
	if len(blobs) != 3 {
		t.Fatalf("blobs: %q", blobs)
	}
	s := newStore(t)
	for _, blob := range blobs {
		good, err := os.ReadFile(blob)
		it.Must(t, err)
		flipped := slices.Clone(good)
		flipped[len(good)/2] ^= 1
		for words, bad := range map[string][]byte{"wrong digest": flipped, "truncated": good[:len(good)-9], "longer than": append(slices.Clone(good), 0)} {
			it.Must(t, os.WriteFile(blob, bad, 0o644))
			s.refuses(dir, words)
		}
		it.Must(t, os.WriteFile(blob, good, 0o644))
	}
	s.holds(s.open(dir), map[string]string{"f": "content"})
}

func TestLayerMustMatchTheConfiguration(t *testing.T) {
	other, err := oneFile(t, "other").ConfigFile()
	it.Must(t, err)
	raw, err := mutate.ConfigFile(empty.Image, other)
	it.Must(t, err)
	config, err := raw.RawConfigFile()
	it.Must(t, err)
	archive := func(content string) string {
		return write(t, "x", it.Tar(t, it.File("manifest.json", `[{"Config":"c","Layers":["l"]}]`),
			it.File("c", string(config)), it.File("l", string(it.Tar(t, it.File("f", content))))))
	}
	s := newStore(t)
	s.refuses(archive("forged"), "wrong digest")
	s.holds(s.open(archive("other")), map[string]string{"f": "other"})
}

func TestRewrittenTarballIsReadAgain(t *testing.T) {
	s, path := newStore(t), write(t, "root.tar", nil)
	for _, content := range []string{"1", "2", "3"} {
		it.Must(t, os.WriteFile(path, it.Tar(t, it.File("etc/.wh.f", content)), 0o644))
		s.holds(s.open(path), map[string]string{"etc/.wh.f": content})
	}
}

func TestNameOrPath(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, dir := range []string{"root/etc", "python/src", "debian:13/etc"} {
		it.Must(t, os.MkdirAll(dir, 0o755))
	}
	s := newStore(t)
	for _, ref := range []string{"root", "./python", "./debian:13"} {
		if got := s.open(ref, oci.WithPull(oci.PullNever)); got != rootfs.Dir(ref) {
			t.Errorf("%s opened as %s", ref, got)
		}
	}
	for _, ref := range []string{"python", "debian:13"} {
		if _, err := s.try(ref, oci.WithPull(oci.PullNever)); !errors.Is(err, oci.ErrNotStored) {
			t.Errorf("%s: %v", ref, err)
		}
	}
	if _, err := s.try("./none"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing path: %v", err)
	}
}
