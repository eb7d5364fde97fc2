package changes

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// Hashing this many zeros would take an hour.
const vast = 1 << 42

func putSparse(t *testing.T, name string, size int64, middle string) {
	f, err := os.Create(name)
	it.Must(t, err)
	_, err = f.WriteAt([]byte(middle), size/2)
	it.Must(t, errors.Join(err, f.Truncate(size), f.Close()))
}

func wantSparse(t *testing.T, name string, size int64, middle string) {
	t.Helper()
	f, err := os.Open(name)
	it.Must(t, err)
	defer f.Close()
	var data string
	n, err := owner.EachChunk(t.Context(), f, 2*size, func(_ int64, chunk []byte) error {
		data += strings.Trim(string(chunk), "\x00")
		return nil
	})
	if n != size || data != middle || err != nil {
		t.Errorf("%s has %d bytes with %q, %v", name, n, data, err)
	}
}

func TestHolesCostNothing(t *testing.T) {
	sides := func() *overlayDirs {
		l := overlay(t, nil, files{"deleted": whiteout})
		for _, name := range []string{"/edited", "/same", "/deleted"} {
			putSparse(t, l.Lower+name, vast, "old")
		}
		putSparse(t, l.Upper+"/edited", vast, "new")
		putSparse(t, l.Upper+"/same", vast, "old")
		putSparse(t, l.Upper+"/added", vast+1, "")
		l.open()
		return l
	}
	local, remote := sides(), sides()
	var stream bytes.Buffer
	it.Must(t, local.scan().Export(t.Context(), &stream))
	imported, err := Import(t.Context(), &stream, remote.Source)
	it.Must(t, err)
	for dir, set := range map[string]*Set{local.Lower: local.scan(), remote.Lower: imported} {
		lists(t, set, Options{}, "added added", "deleted deleted", "modified edited")
		it.Must(t, set.Apply(t.Context(), Options{}))
		wantSparse(t, dir+"/edited", vast, "new")
		wantSparse(t, dir+"/added", vast+1, "")
	}
}

func TestStoredZerosEqualHoles(t *testing.T) {
	const size = 5 * owner.Chunk
	l := overlay(t, files{"f": strings.Repeat("\x00", size/2) + "x" + strings.Repeat("\x00", size/2-1)}, nil)
	putSparse(t, l.Upper+"/f", size, "x")
	lists(t, l.scan(), Options{})
}

func TestGitAppliesADiffOfSparseFiles(t *testing.T) {
	const size = maxText + 3
	l := overlay(t, nil, nil)
	putSparse(t, l.Lower+"/f", size, "old")
	putSparse(t, l.Upper+"/f", size, "new")
	var patch bytes.Buffer
	it.Must(t, l.scan().Diff(&patch, Options{}))
	git(t, l.Lower, patch.Bytes(), "apply")
	wantSparse(t, l.Lower+"/f", size, "new")
}

// Git's id of a file covers its holes, so only a patch is slow.
func TestCloseStopsALongDiff(t *testing.T) {
	l := overlay(t, nil, nil)
	putSparse(t, l.Upper+"/f", vast, "")
	set := l.scan()
	go set.Close()
	if err := set.Diff(io.Discard, Options{}); !errors.Is(err, spec.ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestImportRefusesBadChunks(t *testing.T) {
	chunk := func(at int64, fill string) string {
		return string(binary.BigEndian.AppendUint64(nil, uint64(at))) + strings.Repeat(fill, owner.Chunk)
	}
	host := overlay(t, nil, nil)
	for name, content := range map[string]string{
		"unaligned": chunk(1, "x"), "negative": chunk(-owner.Chunk, "x"), "past the end": chunk(vast, "x"),
		"repeated": chunk(0, "x") + chunk(0, "x"), "zeros": chunk(0, "\x00"),
	} {
		stream := forge(claim{path: "f", mode: typeFile | 0o644, size: vast})
		stream = append(stream, content+chunk(endOfContent, "")...)
		copy(stream, sparseMagic)
		if _, err := Import(context.Background(), bytes.NewReader(stream), host.Source); err == nil || errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
