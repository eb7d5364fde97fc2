package image

import (
	"archive/tar"
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// packFormat says how to read a pack.
type packFormat string

const (
	ociLayer     packFormat = "layer"   // a tar stream with whiteouts
	plainArchive packFormat = "archive" // a tar stream without
	// An indexed pack has the size of an index in 8 bytes, the index, and then the content of
	// each file. Unlike a tar stream, it keeps holes, and names that look like whiteouts.
	indexed packFormat = "indexed"
)

var errBadPack = errors.New("its pack is damaged; pull, build or save the image again")

// Pack takes the stream that a layer is unpacked from.
type Pack struct {
	// Gzip says that the stream is compressed, which is the only way in which it may be.
	Gzip bool

	file   *os.File
	buffer *bufio.Writer
	sparse sparseWriter
}

func (p *Pack) Write(data []byte) (int, error) { return p.buffer.Write(data) }

// sparseWriter leaves holes for zeros. The file has yet to be given its size.
type sparseWriter struct {
	file *os.File
	size int64
}

func (w *sparseWriter) Write(data []byte) (n int, err error) {
	for n < len(data) && err == nil {
		chunk := data[n:min(len(data), n+owner.Chunk)]
		if !owner.AllZeros(chunk) {
			_, err = w.file.WriteAt(chunk, w.size)
		}
		n, w.size = n+len(chunk), w.size+int64(len(chunk))
	}
	return n, err
}

func createPack(dir string) (*os.File, error) {
	return os.OpenFile(filepath.Join(dir, packName), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o400)
}

// Begin starts a layer, for AddLayer or AddArchive to fill. The caller writes the same stream to
// the pack. diff is the stream's digest, which the caller has to verify, or empty.
func (b *Builder) Begin(ctx context.Context, diff string) (*Pack, error) {
	id := b.nextID(diff)
	if err := b.begin(ctx); err != nil {
		return nil, err
	}
	l := b.top()
	f, err := createPack(l.dir)
	if err != nil {
		return nil, err
	}
	p := &Pack{file: f, sparse: sparseWriter{file: f}}
	p.buffer = bufio.NewWriterSize(&p.sparse, owner.Chunk)
	l.ID, l.Diff, l.draft.pack = id, diff, p
	return p, nil
}

// endPack completes the pack of the current layer, or writes one from its files.
func (b *Builder) endPack(ctx context.Context, l *layer) (err error) {
	var f *os.File
	if p := l.draft.pack; p != nil {
		err = p.buffer.Flush()
		f, l.Gzip, l.PackBytes = p.file, p.Gzip, p.sparse.size
		defer func() { p.buffer = nil }()
	} else {
		if f, err = createPack(l.dir); err != nil {
			return err
		}
		defer f.Close()
		l.Format = indexed
		l.PackBytes, err = b.writeIndexed(ctx, f, l.draft.records)
	}
	if err := cmp.Or(err, f.Truncate(l.PackBytes)); err != nil {
		return err
	}
	l.PackHash, err = hashPack(ctx, f, l.PackBytes)
	return err
}

func (b *Builder) writeIndexed(ctx context.Context, f *os.File, records []record) (int64, error) {
	index := encodeIndex(records)
	n, err := f.Write(append(binary.BigEndian.AppendUint64(nil, uint64(len(index))), index...))
	size := int64(n)
	var names trail
	for i := 0; i < len(records) && err == nil; i++ {
		r := &records[i]
		name := names.path(r)
		if r.size == 0 || r.twin > 0 {
			continue
		}
		var content *os.File
		if content, err = b.content(child{layer: b.layer}, name); err == nil {
			_, err = owner.CopySparse(ctx, f, size, content, r.size)
			content.Close()
			size += r.size
		}
	}
	return size, err
}

func hashPack(ctx context.Context, f *os.File, size int64) (string, error) {
	if _, err := f.Seek(0, io.SeekStart); err != nil {
		return "", err
	}
	sum, err := owner.HashOf(ctx, f, size)
	return fmt.Sprintf("%x", sum), err
}

// openPack opens the pack in a layer's directory, if it has the right size.
func openPack(dir string, info *layerInfo) (*os.File, error) {
	how := unix.OpenHow{Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	name := filepath.Join(dir, packName)
	fd, err := unix.Openat2(unix.AT_FDCWD, name, &how)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	f := os.NewFile(uintptr(fd), name)
	if st, err := f.Stat(); err != nil || !st.Mode().IsRegular() || st.Size() != info.PackBytes {
		f.Close()
		return nil, cmp.Or(err, errBadPack)
	}
	return f, nil
}

// replay fills the current layer from the pack of another.
func (b *Builder) replay(ctx context.Context, from *layer) error {
	f, err := openPack(from.dir, &from.layerInfo)
	if err != nil {
		return err
	}
	defer f.Close()
	// Saved images share the file, and one of them may lie where commands can write.
	if hash, err := hashPack(ctx, f, from.PackBytes); err != nil || hash != from.PackHash {
		return cmp.Or(err, errBadPack)
	}
	if _, err := f.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if from.Format == indexed {
		return b.addIndexed(ctx, f, from.PackBytes)
	}
	var r io.Reader = bufio.NewReaderSize(f, owner.Chunk)
	if from.Gzip {
		if r, err = gzip.NewReader(r); err != nil {
			return err
		}
	}
	return b.addTar(ctx, r, from.Format == ociLayer)
}

func (b *Builder) addIndexed(ctx context.Context, f *os.File, packBytes int64) error {
	var size uint64
	if err := binary.Read(f, binary.BigEndian, &size); err != nil || size > uint64(min(packBytes, maxIndex)) {
		return cmp.Or(err, errBadPack)
	}
	index := make([]byte, size)
	if _, err := io.ReadFull(f, index); err != nil {
		return err
	}
	at := 8 + int64(size)
	return decodeIndex(index, b.applier(ctx, func(h *tar.Header) (*os.File, error) {
		if _, err := f.Seek(at, io.SeekStart); err != nil {
			return nil, err
		}
		at += h.Size
		// The copy shares the position, and closing it leaves f open.
		fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		return os.NewFile(uintptr(fd), h.Name), err
	}))
}

// sharePack gives a directory the pack of a layer: the same file, if the two are on one file system.
func sharePack(ctx context.Context, from *layer, dir string) error {
	source, err := openPack(from.dir, &from.layerInfo)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// The descriptor is linked, because the path could lead to another file by now.
	byFD := fmt.Sprint("/proc/self/fd/", source.Fd())
	if from.own() && unix.Linkat(unix.AT_FDCWD, byFD, unix.AT_FDCWD, filepath.Join(dir, packName), unix.AT_SYMLINK_FOLLOW) == nil {
		return nil
	}
	f, err := createPack(dir)
	if err != nil {
		return err
	}
	_, err = owner.CopySparse(ctx, f, 0, source, from.PackBytes)
	return cmp.Or(err, f.Close())
}
