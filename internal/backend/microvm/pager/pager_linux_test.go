package pager

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

const fileSize = 64 * ChunkSize

// vmm stands for Firecracker: it registers memory and hands the descriptor over.
type vmm struct {
	t       *testing.T
	content []byte
	file    *os.File
	parts   [][]byte // the regions, which together are as long as content
	done    chan error
}

func newUffd(t *testing.T) uffd {
	const flags, ioctlNew, ioctlAPI, featureRemove = unix.O_CLOEXEC | unix.O_NONBLOCK, 0xaa00, 0xc018aa3f, 1 << 3
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, flags, 0, 0)
	if errno != 0 {
		if dev, err := os.Open("/dev/userfaultfd"); err == nil {
			fd, _, errno = unix.Syscall(unix.SYS_IOCTL, dev.Fd(), ioctlNew, flags)
			dev.Close()
		}
	}
	if errno != 0 && os.Geteuid() != 0 {
		testenv.Root(t)
	} else if errno != 0 {
		testenv.Lacks(t, "userfaultfd", errno.Error())
	}
	if err := ioctl(uffd(fd), ioctlAPI, &[3]uint64{0xaa, featureRemove}); err != nil {
		t.Fatal(err)
	}
	return uffd(fd)
}

func socketPair(t *testing.T) (a, b *net.UnixConn) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	var conns [2]*net.UnixConn
	for i, fd := range fds {
		f := os.NewFile(uintptr(fd), "socket")
		conn, err := net.FileConn(f)
		f.Close()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		conns[i] = conn.(*net.UnixConn)
	}
	return conns[0], conns[1]
}

func memoryFile(t *testing.T) ([]byte, *os.File) {
	content := make([]byte, fileSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	f, err := os.Create(filepath.Join(t.TempDir(), "memory"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	if _, err := f.Write(content); err != nil {
		t.Fatal(err)
	}
	return content, f
}

func start(t *testing.T, p *Pager, sizes ...int) *vmm {
	v := &vmm{t: t, done: make(chan error, 1)}
	v.content, v.file = memoryFile(t)
	fd := newUffd(t)
	var regions []region
	offset := 0
	for _, size := range sizes {
		part, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = unix.Munmap(part) })
		base := uint64(uintptr(unsafe.Pointer(&part[0])))
		const ioctlRegister, modeMissing = 0xc020aa00, 1
		if err := ioctl(fd, ioctlRegister, &[4]uint64{base, uint64(size), modeMissing}); err != nil {
			t.Fatal(err)
		}
		regions = append(regions, region{base, uint64(size), uint64(offset), uint64(os.Getpagesize())})
		v.parts, offset = append(v.parts, part), offset+size
	}
	ours, theirs := socketPair(t)
	message, _ := json.Marshal(regions)
	if _, _, err := ours.WriteMsgUnix(message, unix.UnixRights(int(fd)), nil); err != nil {
		t.Fatal(err)
	}
	// Unlike Firecracker, let go: a failed pager then fails the test by
	// leaving zeros, and does not hang it.
	unix.Close(int(fd))
	var wg sync.WaitGroup
	wg.Go(func() { v.done <- p.Serve(t.Context(), theirs, v.file) })
	t.Cleanup(wg.Wait)
	return v
}

// load reads guest memory from inside a system call. A goroutine that faulted
// by itself could hold up a garbage collection, and the pager with it.
func (v *vmm) load(memory []byte) []byte {
	fd, err := unix.MemfdCreate("copy", unix.MFD_CLOEXEC)
	if err != nil {
		v.t.Error(err)
		return nil
	}
	defer unix.Close(fd)
	got := make([]byte, len(memory))
	_, errWrite := unix.Write(fd, memory)
	_, errRead := unix.Pread(fd, got, 0)
	if err := errors.Join(errWrite, errRead); err != nil {
		v.t.Error(err)
	}
	return got
}

func resident(t *testing.T, memory []byte) int {
	pages := make([]byte, len(memory)/os.Getpagesize())
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&memory[0])), uintptr(len(memory)), uintptr(unsafe.Pointer(&pages[0]))); errno != 0 {
		t.Fatal(errno)
	}
	return bytes.Count(pages, []byte{1}) * os.Getpagesize()
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(20 * time.Second); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("never: " + what)
		}
	}
}

func TestServesEveryRegionToManyThreads(t *testing.T) {
	split := 10*ChunkSize + os.Getpagesize() // one chunk lies in both
	v := start(t, &Pager{Prefetch: []uint32{159, 160, 161, 162, 700}}, split, fileSize-split)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			if !bytes.Equal(v.load(v.parts[1]), v.content[split:]) || !bytes.Equal(v.load(v.parts[0]), v.content[:split]) {
				t.Error("memory differs from the file")
			}
		})
	}
	wg.Wait()
}

func TestOneFaultBringsOneChunk(t *testing.T) {
	v := start(t, &Pager{}, fileSize)
	v.load(v.parts[0][7*ChunkSize+5000:][:1])
	if got := resident(t, v.parts[0]); got != ChunkSize {
		t.Errorf("%d bytes are resident", got)
	}
}

func TestWhatIsLearntIsPrefetched(t *testing.T) {
	learner, page := &Pager{Learn: true}, os.Getpagesize()
	v := start(t, learner, fileSize)
	v.load(v.parts[0][20*page:][:1])
	v.load(v.parts[0][3*page : 6*page])
	if got := learner.Faulted(); !slices.Equal(got, []uint32{20, 3, 4, 5}) {
		t.Fatalf("learnt %v", got)
	}

	next := &Pager{Prefetch: append(learner.Faulted(), 4, 1<<30), Learn: true}
	v = start(t, next, fileSize)
	eventually(t, "the pages arrive unasked", func() bool { return resident(t, v.parts[0]) == 4*page })
	if !bytes.Equal(v.load(v.parts[0][3*page:6*page]), v.content[3*page:6*page]) || len(next.Faulted()) > 0 {
		t.Errorf("wrong content, or faults: %v", next.Faulted())
	}
}

func TestRemovedPagesReadAsZero(t *testing.T) {
	v := start(t, &Pager{}, fileSize)
	memory, want, page := v.parts[0], slices.Clone(v.content), os.Getpagesize()
	v.load(memory[:ChunkSize])
	// One page that was served, and one that never was.
	for _, at := range []int{page, 5*ChunkSize + page} {
		if err := unix.Madvise(memory[at:at+page], unix.MADV_DONTNEED); err != nil {
			t.Fatal(err)
		}
		clear(want[at : at+page])
	}
	if !bytes.Equal(v.load(memory), want) {
		t.Error("memory differs from the file with two holes")
	}
}

func TestFaultsDuringAFloodOfRemovals(t *testing.T) {
	v := start(t, &Pager{}, fileSize)
	memory := v.parts[0]
	var wg sync.WaitGroup
	wg.Go(func() {
		for range 2000 {
			_ = unix.Madvise(memory[:ChunkSize], unix.MADV_DONTNEED)
		}
	})
	if !bytes.Equal(v.load(memory[ChunkSize:]), v.content[ChunkSize:]) {
		t.Error("memory differs from the file")
	}
	wg.Wait()
}

func TestAFileThatShrinksIsAnError(t *testing.T) {
	v := start(t, &Pager{}, fileSize)
	v.load(v.parts[0][:1])
	if err := v.file.Truncate(ChunkSize); err != nil {
		t.Fatal(err)
	}
	v.load(v.parts[0][9*ChunkSize:][:1])
	if err := <-v.done; !errors.Is(err, unix.EFAULT) {
		t.Fatal(err)
	}
}

func TestBadHandshakes(t *testing.T) {
	_, file := memoryFile(t)
	for name, rights := range map[string][]byte{"none": nil, "a file": unix.UnixRights(int(file.Fd()))} {
		ours, theirs := socketPair(t)
		if _, _, err := ours.WriteMsgUnix([]byte("[]"), rights, nil); err != nil {
			t.Fatal(err)
		}
		if err := new(Pager).Serve(t.Context(), theirs, file); err == nil || !strings.Contains(err.Error(), "one userfaultfd") {
			t.Errorf("%s: %v", name, err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, silent := socketPair(t)
	if err := new(Pager).Serve(ctx, silent, file); err != nil {
		t.Errorf("silence: %v", err)
	}
}

func TestBadMemoryMaps(t *testing.T) {
	for message, want := range map[string]string{
		`{`:                                   "unreadable",
		`[]`:                                  "0 regions",
		`[{"size":4096,"page_size":2097152}]`: "pages of 2097152",
		`[{"size":100,"page_size":4096}]`:     "whole pages",
		`[{"size":8192,"offset":4096,"page_size":4096}]`:                 "shorter",
		`[{"size":8192,"offset":18446744073709547520,"page_size":4096}]`: "shorter",
	} {
		if _, err := parseRegions([]byte(message), 8192, 4096); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", message, err, want)
		}
	}
}
