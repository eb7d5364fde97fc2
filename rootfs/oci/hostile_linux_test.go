package oci_test

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs/oci"
)

// An archive is stored under its configuration's digest. With a manifest in that
// place, it would answer for the image that the manifest describes.
func TestArchiveCannotTakeAnotherImagesDigest(t *testing.T) {
	s, img := newStore(t), oneFile(t, "true")
	manifest, errManifest := img.RawManifest()
	digest, errDigest := img.Digest()
	it.Must(t, errors.Join(errManifest, errDigest))
	s.refuses(write(t, "x.tar", it.Tar(t, it.File("manifest.json", `[{"Config":"c"}]`), it.File("c", string(manifest)))), "bad configuration")
	ref := it.Push(t, it.Registry(t, nil), "app", img)
	s.holds(s.open(ref+"@"+digest.String()), map[string]string{"f": "true"})
}

// Docker writes an archive in both formats at once.
func TestArchiveOfBothFormats(t *testing.T) {
	img := oneFile(t, "1")
	dir := newLayout(t, img)
	m, err := img.Manifest()
	it.Must(t, err)
	digest, err := img.Digest()
	it.Must(t, err)
	blob := func(h v1.Hash) string { return "blobs/sha256/" + h.Hex }
	list := `[{"Config":"` + blob(m.Config.Digest) + `","Layers":["` + blob(m.Layers[0].Digest) + `"]}]`
	it.Must(t, errors.Join(os.WriteFile(dir+"/manifest.json", []byte(list), 0o644), os.Mkdir(dir+"/ingest", 0o755)))
	opens := func() {
		s := newStore(t)
		s.holds(s.open(write(t, "x.tar", tarOf(t, dir))), map[string]string{"f": "1"})
	}
	opens()

	path := filepath.Join(dir, blob(digest))
	manifest, err := os.ReadFile(path)
	it.Must(t, err)
	it.Must(t, os.WriteFile(path, []byte(strings.ToUpper(string(manifest))), 0o644))
	newStore(t).refuses(write(t, "x.tar", tarOf(t, dir)), "wrong digest")

	it.Must(t, os.Remove(path)) // as for a platform that was never pulled
	opens()
}

func TestHugeXZDictionaryIsRefused(t *testing.T) {
	data := compress(t, "xz", it.Tar(t, it.File("etc/f", "1")))
	header := data[12 : 12+4*(int(data[12])+1)] // of the first block
	header[4] = 36                              // 1 GiB
	binary.LittleEndian.PutUint32(header[len(header)-4:], crc32.ChecksumIEEE(header[:len(header)-4]))
	newStore(t).refuses(write(t, "x.tar.xz", data), "dictionary")
}

func TestManifestThatStallsOrNeverEnds(t *testing.T) {
	testenv.Slow(t)
	oci.SkipWaits(t)
	var padding atomic.Int64
	server := it.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(unsized{w}, r)
			if r.Method != http.MethodGet || !strings.Contains(r.URL.Path, "/manifests/") {
				return
			}
			if n := padding.Load(); n > 0 {
				_, _ = w.Write([]byte(strings.Repeat(" ", int(n))))
				return
			}
			_ = http.NewResponseController(w).Flush()
			select {
			case <-r.Context().Done():
			case <-time.After(10 * time.Second):
			}
		})
	})
	s, ref := newStore(t), it.Push(t, server, "app", oneFile(t, "1"))
	oci.SetPatience(t, 200*time.Millisecond)
	s.refuses(ref, "sent nothing")
	oci.SetPatience(t, time.Minute)
	padding.Store(16 << 20)
	newStore(t).refuses(ref, "limit of 16 MiB")
}

// unsized leaves a response open for more.
type unsized struct{ http.ResponseWriter }

func (w unsized) WriteHeader(status int) {
	w.Header().Del("Content-Length")
	w.ResponseWriter.WriteHeader(status)
}

func TestPruneOfADirectoryThatIsNoStore(t *testing.T) {
	s := newStore(t)
	it.Must(t, errors.Join(os.Mkdir(s.dir+"/names", 0o755), os.WriteFile(s.dir+"/names/list.txt", []byte("mine"), 0o644)))
	s.prune()
	if _, err := os.Stat(s.dir + "/names/list.txt"); err != nil {
		t.Error(err)
	}
}

// A command could have planted the link, to see the directory in the next sandbox.
func TestNameNeverLeadsThroughALink(t *testing.T) {
	s, private := newStore(t), t.TempDir()
	t.Chdir(t.TempDir())
	it.Must(t, errors.Join(os.MkdirAll(private+"/app/etc", 0o755), os.Symlink(private+"/app", "debian"), os.Symlink(private, "team")))
	for _, ref := range []string{"debian", "team/app"} {
		s.refuses(ref, "not in the store", oci.WithPull(oci.PullNever))
	}
}

func TestStoredImageOfAnotherPlatform(t *testing.T) {
	file, err := oneFile(t, "1").ConfigFile()
	it.Must(t, err)
	file.Architecture = "s390x"
	img, err := mutate.ConfigFile(oneFile(t, "1"), file)
	it.Must(t, err)
	digest, err := img.Digest()
	it.Must(t, err)
	s, tagged := newStore(t), it.Push(t, it.Registry(t, nil), "app", img)
	s.open(tagged, oci.WithPlatform("linux/s390x"))
	for _, ref := range []string{tagged, tagged + "@" + digest.String()} {
		if _, err := s.try(ref); err == nil || !strings.Contains(err.Error(), "built for") {
			t.Errorf("%s: %v", ref, err)
		}
		s.open(ref, oci.WithPlatform("linux/s390x"))
	}
}
