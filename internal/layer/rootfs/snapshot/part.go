package snapshot

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// Writer writes the next part of a stack.
type Writer struct {
	stack  *Stack
	dir    *os.Root
	index  index
	stored map[key]bool

	pack     *os.File // made for the first small content
	packed   *bufio.Writer
	packSize int64
}

// NewPart starts a part in dir. It first removes what an earlier Writer has left there, and
// leaves any other file. The caller has to call Close.
func (s *Stack) NewPart(dir string) (*Writer, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	w := &Writer{stack: s, dir: root, stored: map[key]bool{}}
	w.clear()
	return w, nil
}

func (w *Writer) clear() {
	entries, _ := os.ReadDir(w.dir.Name())
	for _, entry := range entries {
		if isData(entry.Name()) || entry.Name() == indexName {
			_ = w.dir.Remove(entry.Name()) // what stays is named by no index
		}
	}
}

func (w *Writer) has(e Entry) bool { return w.stack.Has(e.State) || w.stored[keyOf(e.State)] }

func dataName(suffix string) string { return rand.Text()[:16] + suffix }

// store stores a file's content, unless the stack has it. It sets the hash of a large one.
func (w *Writer) store(ctx context.Context, e *Entry, c content) error {
	if c.file != nil {
		name := dataName(fileSuffix)
		f, err := c.write(ctx, w.dir, name, e.Size, nil)
		if err != nil {
			return err
		}
		e.Hash, err = content{file: f}.hash(ctx, e.Size)
		if err := cmp.Or(err, f.Close()); err != nil {
			return err
		}
		if w.has(*e) {
			return w.dir.Remove(name)
		}
		w.noteBlob(*e, name, 0)
		return nil
	}
	switch {
	case w.has(*e):
		return nil
	case e.Size > maxSmall:
		name := dataName(fileSuffix)
		w.noteBlob(*e, name, 0)
		return w.dir.WriteFile(name, c.data, 0o600)
	case w.pack == nil:
		pack, err := create(w.dir, dataName(packSuffix))
		if err != nil {
			return err
		}
		w.pack, w.packed = pack, bufio.NewWriterSize(pack, 2*maxSmall)
	}
	w.noteBlob(*e, filepath.Base(w.pack.Name()), w.packSize)
	w.packSize += e.Size
	_, err := w.packed.Write(c.data)
	return err
}

func (w *Writer) noteBlob(e Entry, file string, offset int64) {
	w.stored[keyOf(e.State)] = true
	w.index.blobs = append(w.index.blobs, blob{key: keyOf(e.State), File: file, Offset: offset})
}

// set records a path's entry, if it is new.
func (w *Writer) set(name string, e Entry) {
	if w.stack.entries[name] != e {
		w.index.records = append(w.index.records, record{Path: name, Entry: e})
	}
}

// Empty reports whether the part would change nothing.
func (w *Writer) Empty() bool { return len(w.index.records) == 0 }

// Finish completes the part on disk. The stack changes only at Push.
func (w *Writer) Finish() error {
	if w.pack != nil {
		if err := cmp.Or(w.packed.Flush(), w.pack.Close()); err != nil {
			return err
		}
	}
	return w.index.write(filepath.Join(w.dir.Name(), indexName))
}

// Push adds the finished part to the stack.
func (w *Writer) Push() {
	w.stack.push(w.dir.Name(), &w.index)
	w.stack = nil
}

// Close removes what was written, unless Push was called.
func (w *Writer) Close() {
	if w.pack != nil {
		_ = w.pack.Close()
	}
	if w.stack != nil {
		w.clear()
	}
	_ = w.dir.Close()
}

// CopyPart copies a directory of regular files into an empty one.
func CopyPart(ctx context.Context, dst, src string) error {
	entries, err := os.ReadDir(src)
	for _, entry := range entries {
		if err := copyFile(ctx, dst, src, entry.Name()); err != nil {
			return err
		}
	}
	return err
}

func copyFile(ctx context.Context, dst, src, name string) error {
	from, size, err := openRegular(filepath.Join(src, name))
	if err != nil {
		return err
	}
	defer from.Close()
	dir, err := os.OpenRoot(dst)
	if err != nil {
		return err
	}
	defer dir.Close()
	f, err := content{file: from}.write(ctx, dir, name, size, nil)
	if err != nil {
		return err
	}
	return f.Close()
}

func openRegular(name string) (f *os.File, size int64, err error) {
	info, err := os.Lstat(name)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		return nil, 0, fmt.Errorf("%s is not a regular file", name)
	}
	f, err = os.Open(name)
	return f, info.Size(), err
}

// DigestPart returns a checksum of the names and contents in a directory of regular files.
func DigestPart(ctx context.Context, dir string) (string, error) {
	entries, err := os.ReadDir(dir)
	sum := sha256.New()
	for _, entry := range entries {
		f, size, err := openRegular(filepath.Join(dir, entry.Name()))
		if err != nil {
			return "", err
		}
		hash, err := owner.HashOf(ctx, f, size)
		if err := cmp.Or(err, f.Close()); err != nil {
			return "", err
		}
		fmt.Fprintf(sum, "%q %d %x\n", entry.Name(), size, hash)
	}
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}
