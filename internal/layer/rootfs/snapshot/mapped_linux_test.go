package snapshot

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/nofollow"
)

// Only the first write to a mapped page changes a file's stamp.
func TestAWriteThroughAMappingIsNoticed(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	d := Dir{Path: t.TempDir()}
	f, err := os.Create(d.Path + "/db")
	must(err)
	must(f.Truncate(1))
	page, err := unix.Mmap(int(f.Fd()), 0, 1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(err)
	must(f.Close())
	tree, err := nofollow.Open(d.Path, nofollow.Read)
	must(err)
	defer tree.Close()
	describe := func() Entry {
		info, err := tree.Lstat("db")
		must(err)
		e, err := d.Describe(t.Context(), tree, "db", info)
		must(err)
		return e
	}
	page[0] = 'a'
	time.Sleep(30 * time.Millisecond) // for the stamp to settle
	first := describe()
	page[0] = 'b'
	must(unix.Munmap(page))
	if describe().Hash == first.Hash {
		t.Error("the second write was missed")
	}
}
