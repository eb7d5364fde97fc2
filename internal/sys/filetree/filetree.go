// Package filetree passes a tree of files from one place to another as a sequence of
// entries, so that a copy into or out of a sandbox needs no round trip for each file.
//
// [Read] lists a tree of the host, and [Write] makes one there. A backend has a pair of its
// own for the files inside.
package filetree

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/sys/nofollow"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// Tree calls visit for each entry, and stops at the first error. The top comes first, and
// each directory comes before its entries.
type Tree func(visit Visit) error

// Visit takes an entry, which is valid only until it returns.
type Visit func(*Entry) error

// Entry is a directory, a symlink or a regular file.
type Entry struct {
	Path    string // clean, relative and with slashes; the top is "."
	Mode    fs.FileMode
	ModTime time.Time
	// Target is a symlink's target. For a regular file it is empty, or the Path of an earlier
	// entry to which this one is a hard link.
	Target string
	// Masked says that the file stands in for another, which the sandbox hides.
	Masked bool
	// Size is Unknown for the kernel's files that report none.
	Size    int64
	Content Content // nil for all but a regular file that is not empty or a link
	// Local identifies a directory of this machine, and is otherwise nil.
	Local fs.FileInfo
}

// Unknown is a Size.
const Unknown = -1

// Content calls put with each run of a file's data in order, and returns the file's length.
// What lies between the runs is a hole. put reads all of data, which may end early.
type Content func(put func(offset int64, data *io.LimitedReader) error) (length int64, err error)

// maxRun is the most that is copied between two looks at a context.
const maxRun = 4 << 20

// CheckPath returns an error for a Path that passes the limits of a copy.
func CheckPath(name string) error {
	switch {
	case strings.Count(name, "/") >= owner.MaxDepth:
		return fmt.Errorf("%.200q: %w", name, owner.ErrTooDeep)
	case len(name) > nofollow.MaxPath:
		return fmt.Errorf("%.200q: %w", name, syscall.ENAMETOOLONG)
	}
	return nil
}

// ErrTooMany ends a copy out of a sandbox at nofollow.MaxPaths entries.
var ErrTooMany = fmt.Errorf("there are more than %d paths", nofollow.MaxPaths)

// Describe returns an entry without Target and Content.
func Describe(name string, info fs.FileInfo) *Entry {
	e := &Entry{Path: name, Mode: info.Mode(), ModTime: info.ModTime()}
	if info.IsDir() {
		e.Local = info
	}
	return e
}

// SetContent gives the entry the content of the regular file f, which info describes. What
// f gains meanwhile is left out, so a command that keeps writing cannot prolong a copy.
func (e *Entry) SetContent(f *os.File, info fs.FileInfo) error {
	if e.Size = info.Size(); e.Size > 0 {
		e.Content = runsOf(f, e.Size, owner.Allocated(info) < e.Size)
		return nil
	}
	first := make([]byte, 1)
	if _, err := f.Read(first); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	e.Size = Unknown
	e.Content = func(put func(int64, *io.LimitedReader) error) (int64, error) {
		return putRange(put, io.MultiReader(strings.NewReader(string(first)), f), 0, 1<<62)
	}
	return nil
}

func runsOf(f *os.File, size int64, sparse bool) Content {
	return func(put func(int64, *io.LimitedReader) error) (at int64, err error) {
		for at < size {
			end := size
			if sparse {
				if at, end, err = seekData(f, at, size); err != nil {
					return at, err
				}
			}
			if at, err = putRange(put, f, at, end); err != nil || at < end {
				return at, err
			}
		}
		return size, nil
	}
}

// putRange returns the offset that it reached, which is less than end if r ended first.
func putRange(put func(int64, *io.LimitedReader) error, r io.Reader, at, end int64) (int64, error) {
	for at < end {
		size := min(end-at, maxRun)
		run := &io.LimitedReader{R: r, N: size}
		err := put(at, run)
		if at += size - run.N; err != nil || run.N > 0 {
			return at, err
		}
	}
	return at, nil
}

var buffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

// Fill writes content to the empty file f, and leaves its holes as holes. admit, unless it
// is nil, can refuse each run by its size.
func Fill(ctx context.Context, f *os.File, content Content, admit func(size int64) error) error {
	if content == nil {
		return nil
	}
	var at int64
	length, err := content(func(offset int64, data *io.LimitedReader) error {
		err := ctx.Err()
		if err == nil && admit != nil {
			err = admit(data.N)
		}
		if err == nil && offset != at {
			_, err = f.Seek(offset, io.SeekStart)
		}
		if err != nil {
			return err
		}
		n, err := copyRun(f, data)
		at = offset + n
		return err
	})
	if err == nil && length != at {
		err = f.Truncate(length)
	}
	return err
}

// copyRun leaves a long run between two files to the kernel, which may clone it.
func copyRun(to *os.File, data *io.LimitedReader) (int64, error) {
	buf := buffers.Get().(*[128 << 10]byte)
	defer buffers.Put(buf)
	var copied int64
	if from, ok := data.R.(*os.File); ok && data.N > int64(len(buf)) {
		copied = copyInKernel(to, from, data.N)
		data.N -= copied
	}
	n, err := io.CopyBuffer(struct{ io.Writer }{to}, data, buf[:])
	return copied + n, err
}
