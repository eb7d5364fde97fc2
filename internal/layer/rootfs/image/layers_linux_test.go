package image_test

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
)

func stacked(t *testing.T, layers ...[]it.Entry) image.Image {
	t.Helper()
	store, err := image.OpenStore(it.TempDir(t), true)
	it.Must(t, err)
	_, err = store.Add(t.Context(), image.Limits{}, func(b *image.Builder) (string, image.Config, error) {
		for _, l := range layers {
			_, err := b.Begin(t.Context(), "")
			it.Must(t, err)
			it.Must(t, b.AddLayer(t.Context(), bytes.NewReader(it.Tar(t, l...))))
		}
		return digest, image.Config{}, nil
	})
	it.Must(t, err)
	return image.Dir(store.Dir(digest))
}

var digest = "sha256:" + strings.Repeat("0", 64)

func TestManyLayersAreMerged(t *testing.T) {
	zeros := strings.Repeat("\x00", 2<<20+1)
	for name, c := range map[string]struct {
		layers, lowers int
		padding        string
	}{"few": {16, 16, ""}, "small": {42, 8, ""}, "large": {50, 19, zeros}} {
		t.Run(name, func(t *testing.T) {
			// Each layer removes its predecessor's file, and one of the bottom layer's.
			layers := [][]it.Entry{{it.File("d/0", ""), it.File("kept", "kept")}}
			for i := 1; i < c.layers; i++ {
				layers[0] = append(layers[0], it.File(fmt.Sprint("old/", i), ""))
				layers = append(layers, []it.Entry{
					it.File(fmt.Sprint("d/.wh.", i-1), ""), it.File(fmt.Sprint("d/", i), c.padding), it.File(fmt.Sprint("old/.wh.", i), ""),
					it.File(fmt.Sprint("own/", i), fmt.Sprint(i)), it.Link(fmt.Sprint("own/twin", i), fmt.Sprint("own/", i)),
				})
			}
			l := lease(t, stacked(t, layers...))
			if len(l.Lower.Dirs) != c.lowers {
				t.Errorf("%d lower directories", len(l.Lower.Dirs))
			}
			read := func(name string, i int) string {
				host, err := l.Lower.HostPath(fmt.Sprint(name, i))
				if err != nil {
					return "missing"
				}
				data, err := os.ReadFile(host)
				it.Must(t, err)
				return string(data)
			}
			for i := 1; i < c.layers; i++ {
				if got, want := fmt.Sprintln(read("/d/", i-1), read("/old/", i), read("/own/twin", i)), fmt.Sprintln("missing missing", i); got != want {
					t.Errorf("got %.80q, want %q", got, want)
				}
			}
		})
	}
}

func TestACLsInTextForm(t *testing.T) {
	d := it.Dir("d")
	d.PAXRecords = map[string]string{
		"SCHILY.acl.access":  "user::rwx\ngroup::r-x\nother::r-x\n",
		"SCHILY.acl.default": "user::rwx\nuser:stranger:rwx\nuser:other:r--:9,group::r-x\ngroup:adm:rw-\t#effective:r--\nmask::r-x\nother::---\n",
	}
	tree, err := stacked(t, []it.Entry{d, it.File("etc/group", "adm:x:4:\n")}).Open(t.Context())
	it.Must(t, err)
	defer tree.Close()
	h, err := tree.Lstat("d")
	it.Must(t, err)
	const want = "02000000" + "01000700ffffffff" + "0200040009000000" + "04000500ffffffff" + "0800060004000000" + "10000500ffffffff" + "20000000ffffffff"
	if got := fmt.Sprintf("%x", h.PAXRecords["SCHILY.xattr.system.posix_acl_default"]); got != want || len(h.PAXRecords) != 1 {
		t.Errorf("got %q", h.PAXRecords)
	}
}
