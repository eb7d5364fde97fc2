package streams

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/shortage"
)

const (
	// maxSealed bounds a copy, which takes the caller's memory.
	maxSealed = 256 << 20
	// smallSealed is the size up to which a copy is made whatever memory the caller has.
	smallSealed = 8 << 20
)

// Seal copies the rest of a regular file to one in memory that nobody can change, and which a
// command can seek in and map. It returns nil for any other file, and for one that is over
// maxSealed or an eighth of memory(). Call consume once the command has started: it moves f's
// offset past what was copied.
func Seal(ctx context.Context, f *os.File, memory func() int64) (sealed *os.File, consume func(), err error) {
	var end int64
	control(f, func(fd int) {
		var st unix.Stat_t
		var volume unix.Statfs_t
		if unix.Fstat(fd, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG || unix.Fstatfs(fd, &volume) != nil {
			return
		}
		// The files of /proc and its like have no true size, and reading one can block.
		if volume.Blocks == 0 && volume.Type != unix.TMPFS_MAGIC && volume.Type != unix.RAMFS_MAGIC {
			return
		}
		start, errSeek := unix.Seek(fd, 0, io.SeekCurrent)
		size := max(0, st.Size-start)
		if errSeek != nil || size > maxSealed || size > smallSealed && size > memory()/8 {
			return
		}
		sealed, end, err = sealedCopy(ctx, fd, start, start+size)
	})
	switch {
	case err != nil && (ctx.Err() != nil || shortage.Is(err)):
		return nil, nil, fmt.Errorf("copy the command's input: %w", err)
	case sealed == nil:
		return nil, nil, nil // if the file cannot be read, the Input will say so
	}
	return sealed, func() { _, _ = f.Seek(end, io.SeekStart) }, nil
}

// sealedCopy copies the bytes of from between two offsets, and returns the offset that it reached.
func sealedCopy(ctx context.Context, from int, at, end int64) (*os.File, int64, error) {
	fd, err := unix.MemfdCreate("input", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, 0, err
	}
	writable := os.NewFile(uintptr(fd), "input")
	defer writable.Close()
	// One call is made even for no bytes, which shows that the file is open for reading.
	for n := -1; n != 0; {
		if err := ctx.Err(); err != nil {
			return nil, 0, err
		}
		if n, err = unix.Sendfile(fd, from, &at, int(min(end-at, 4<<20))); err != nil && !errors.Is(err, unix.EINTR) {
			return nil, 0, err
		}
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL); err != nil {
		return nil, 0, err
	}
	if err := unix.Fchmod(fd, 0o444); err != nil {
		return nil, 0, err
	}
	// Before Linux 6.7, a sealed file takes a shared mapping only through a read-only descriptor.
	readOnly, err := reopen(writable, unix.O_RDONLY)
	if err != nil {
		return nil, 0, err
	}
	return os.NewFile(uintptr(readOnly), "input"), at, nil
}
