package native

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/agent/search"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/sys/shortage"
)

func (s *session) Search(ctx context.Context, q search.Query) (search.Result, error) {
	t := &searchedTree{s: s, masks: map[string]bool{}}
	if s.masks != nil {
		for _, n := range s.masks.masks {
			t.masks[n.Path] = true
		}
	}
	return search.Run(ctx, t, s.workdir, q)
}

// searchedTree is a search.Tree. A command's child opens every file and directory, and the caller
// only reads from the descriptors. It never opens anything beneath one, since it has other rights.
type searchedTree struct {
	s *session
	// masks are never opened, or a command that runs meanwhile would be told that it had read one.
	masks map[string]bool
	// device is that of the last file that was found not to be in /proc.
	device atomic.Uint64
}

func (t *searchedTree) Resolve(ctx context.Context, name string) (string, fs.FileMode, error) {
	f, info, err := t.s.open(ctx, "search", name, unix.O_PATH, 0)
	if err != nil {
		return "", 0, err
	}
	defer f.Close()
	if err := checkNotProc(f); err != nil {
		return "", 0, &fs.PathError{Op: "search", Path: name, Err: err}
	}
	resolved := pathInside(f)
	if !strings.HasPrefix(resolved, "/") {
		return "", 0, &fs.PathError{Op: "search", Path: name, Err: errors.New("the host's /proc does not say where it leads")}
	}
	return resolved, info.Mode().Type(), nil
}

// openAll opens absolute paths for reading in one round trip, and follows no symlink. Where a
// command could not open a path, the descriptor is negative.
func (t *searchedTree) openAll(ctx context.Context, names []string, flags uint64) ([]int, error) {
	// The kernel walks to the directory above them all only once.
	above := names[0][:strings.LastIndexByte(names[0], '/')+1]
	for _, name := range names {
		for !strings.HasPrefix(name, above) {
			above = above[:strings.LastIndexByte(above[:len(above)-1], '/')+1]
		}
	}
	batch := make([]opening, len(names))
	for i, name := range names {
		if !t.masks[name] { // an empty name opens nothing
			batch[i] = opening{cmp.Or(name[len(above):], "."), forReading | flags}
		}
	}
	fds, err := t.s.openBatch(ctx, "search", func(p *plan.Plan) plan.Arg {
		how := unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY, Resolve: unix.RESOLVE_NO_SYMLINKS}
		// After these errors the register holds no descriptor, so each open fails.
		p.Open("open", plan.B, plan.CWD, above, how).Tolerate(unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.ELOOP, unix.ESTALE, unix.ENAMETOOLONG)
		return plan.B.Arg()
	}, batch)
	for _, fd := range fds {
		if fd < 0 && shortage.Is(unix.Errno(-fd)) {
			closeBatch(fds)
			return nil, os.NewSyscallError("open", unix.Errno(-fd))
		}
	}
	return fds, err
}

// status describes a descriptor. It refuses those of /proc, as checkNotProc does.
func (t *searchedTree) status(fd int) (st unix.Stat_t, ok bool) {
	if fd < 0 || unix.Fstat(fd, &st) != nil {
		return st, false
	}
	if st.Dev != t.device.Load() || st.Dev == 0 {
		var mount unix.Statfs_t
		if unix.Fstatfs(fd, &mount) != nil || mount.Type == unix.PROC_SUPER_MAGIC {
			return st, false
		}
		t.device.Store(st.Dev)
	}
	return st, true
}

func (t *searchedTree) Open(ctx context.Context, names []string) ([]search.File, error) {
	fds, err := t.openAll(ctx, names, 0)
	if err != nil {
		return nil, err
	}
	files, open := make([]search.File, len(fds)), make([]searchedFile, len(fds))
	for i, fd := range fds {
		if st, ok := t.status(fd); ok && st.Mode&unix.S_IFMT == unix.S_IFREG {
			open[i] = searchedFile{fd, st.Size}
			files[i] = &open[i]
		} else if fd >= 0 {
			_ = unix.Close(fd)
		} else if t.masks[names[i]] {
			files[i] = emptyFile{}
		}
	}
	return files, nil
}

// List takes the directories in parts, so that it reads one part while the helper opens the next.
func (t *searchedTree) List(ctx context.Context, dirs []string) ([][]search.Entry, error) {
	lists := make([][]search.Entry, len(dirs))
	const part = search.Batch / 3
	var parts errgroup.Group
	for from := 0; from < len(dirs); from += part {
		to := min(from+part, len(dirs))
		parts.Go(func() error { return t.list(ctx, dirs[from:to], lists[from:to]) })
	}
	err := parts.Wait()
	if shortage.Is(err) {
		for i := range dirs {
			if err = t.list(ctx, dirs[i:i+1], lists[i:i+1]); err != nil {
				break
			}
		}
	}
	return lists, err
}

var listBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

func (t *searchedTree) list(ctx context.Context, dirs []string, lists [][]search.Entry) error {
	fds, err := t.openAll(ctx, dirs, unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer closeBatch(fds)
	buf := listBuffers.Get().(*[32 << 10]byte)
	defer listBuffers.Put(buf)
	for i, fd := range fds {
		if _, ok := t.status(fd); ok {
			lists[i] = listEntries(ctx, fd, buf[:])
		}
	}
	return ctx.Err()
}

// listEntries returns nil if it cannot list the whole directory. Package os would look an entry of
// unknown type up on the host, and costs several more system calls for each directory.
func listEntries(ctx context.Context, fd int, buf []byte) []search.Entry {
	const lengthAt, typeAt, nameAt = unsafe.Offsetof(unix.Dirent{}.Reclen), unsafe.Offsetof(unix.Dirent{}.Type), unsafe.Offsetof(unix.Dirent{}.Name)
	entries := []search.Entry{}
	for len(entries) <= maxDirEntries && ctx.Err() == nil {
		n, err := unix.Getdents(fd, buf)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return nil
		case n == 0:
			return entries
		}
		entries = slices.Grow(entries, n/32)
		text := string(buf[:n]) // one allocation for all the names
		for at := 0; at < n; at += int(binary.NativeEndian.Uint16(buf[at+int(lengthAt):])) {
			start := at + int(nameAt)
			name := text[start : start+bytes.IndexByte(buf[start:], 0)]
			if name != "." && name != ".." {
				entries = append(entries, search.Entry{Name: name, Type: entryType(fd, name, buf[at+int(typeAt)])})
			}
		}
	}
	return nil
}

func entryType(dir int, name string, kind uint8) fs.FileMode {
	if kind == unix.DT_UNKNOWN {
		var st unix.Stat_t
		if unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
			kind = uint8(st.Mode >> 12)
		}
	}
	switch kind {
	case unix.DT_REG:
		return 0
	case unix.DT_DIR:
		return fs.ModeDir
	case unix.DT_LNK:
		return fs.ModeSymlink
	}
	return fs.ModeIrregular
}

// searchedFile is a bare descriptor, since an os.File costs as much as the read of a small file.
type searchedFile struct {
	fd   int
	size int64
}

func (f *searchedFile) Size() int64  { return f.size }
func (f *searchedFile) Close() error { return unix.Close(f.fd) }

func (f *searchedFile) ReadAt(p []byte, offset int64) (total int, err error) {
	for total < len(p) {
		n, err := unix.Pread(f.fd, p[total:], offset+int64(total))
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return total, os.NewSyscallError("read", err)
		case n == 0:
			return total, io.EOF
		}
		total += n
	}
	return total, nil
}

// emptyFile stands for a mask.
type emptyFile struct{}

func (emptyFile) Size() int64                       { return 0 }
func (emptyFile) Close() error                      { return nil }
func (emptyFile) ReadAt([]byte, int64) (int, error) { return 0, io.EOF }
