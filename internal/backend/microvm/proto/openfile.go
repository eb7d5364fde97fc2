package proto

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync"

	"github.com/sandbox/sandbox/internal/backend"
)

// An open file is one call, so it is parked during a snapshot as any other. Within the
// call's stream the host asks, and then waits for the guest's answer:
//
//	read    an offset of 8 bytes, a length of 4     a stream, a reply
//	stat    a read with a length of 0               an empty stream, a reply with the status
//	write   a length of 4 bytes, the data           a reply
//	close   the end of the stream, for a writer     a reply
//
// So a write that has returned is in the guest, and in any later checkpoint.

// maxPart is the most that one exchange reads or writes.
const maxPart = 1 << 20

// openFile is the host's end. It is a backend.Reader or an io.WriteCloser.
type openFile struct {
	path    string
	written bool
	end     context.CancelFunc

	mu sync.Mutex // held for an exchange
	*call
}

// OpenFile implements backend.Session.
func (c *Client) OpenFile(ctx context.Context, path string) (backend.Reader, error) {
	if c.version < filesVersion {
		return c.openByStreams(ctx, path)
	}
	f, err := c.openFile(ctx, &request{Op: opOpenFile, Path: path})
	if err != nil {
		return nil, pathError("open", path, err)
	}
	return f, nil
}

// CreateFile implements backend.Session.
func (c *Client) CreateFile(ctx context.Context, path string, perm fs.FileMode) (io.WriteCloser, error) {
	if c.version < filesVersion {
		return c.createByStream(ctx, path, perm)
	}
	f, err := c.openFile(ctx, &request{Op: opCreateFile, Path: path, Perm: perm})
	if err != nil {
		return nil, pathError("write", path, err)
	}
	return f, nil
}

func (c *Client) openFile(ctx context.Context, req *request) (*openFile, error) {
	ctx, end := context.WithCancel(ctx)
	k, err := c.begin(ctx, req)
	if err != nil {
		end()
		return nil, err
	}
	context.AfterFunc(ctx, k.close)
	if _, err := k.await(); err != nil {
		end()
		return nil, err
	}
	return &openFile{path: req.Path, written: req.Op == opCreateFile, end: end, call: k}, nil
}

// read makes one exchange. The guest can send no more than was asked for.
func (f *openFile) read(p []byte, offset int64) (int, *reply, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	ask := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, uint64(offset)), uint32(len(p)))
	if err := f.send(kindData, ask); err != nil {
		return 0, nil, f.broken(err)
	}
	for n := 0; ; {
		got, data, err := f.receive()
		switch {
		case err != nil:
			return 0, nil, f.broken(err)
		case got == kindEnd:
			r, err := f.await()
			return n, r, err
		case got != kindData || len(data) > len(p)-n:
			return 0, nil, f.broken(violation("more of a file than was asked for"))
		}
		n += copy(p[n:], data)
	}
}

func (f *openFile) ReadAt(p []byte, offset int64) (total int, err error) {
	for part := range slices.Chunk(p, maxPart) {
		n, _, err := f.read(part, offset+int64(total))
		total += n
		if err != nil {
			return total, pathError("read", f.path, err)
		}
		if n < len(part) {
			return total, io.EOF
		}
	}
	return total, nil
}

func (f *openFile) Stat() (backend.FileInfo, error) {
	_, r, err := f.read(nil, 0)
	if err != nil {
		return backend.FileInfo{}, pathError("stat", f.path, err)
	}
	return f.client.status(f.path, r)
}

func (f *openFile) Write(p []byte) (total int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for part := range slices.Chunk(p, maxPart) {
		err := f.send(kindData, binary.BigEndian.AppendUint32(nil, uint32(len(part))))
		if err == nil {
			_, err = frameWriter{f.link, kindData}.Write(part)
		}
		if err != nil {
			return total, f.broken(err)
		}
		if _, err := f.await(); err != nil {
			return total, pathError("write", f.path, err)
		}
		total += len(part)
	}
	return total, nil
}

func (f *openFile) Close() error {
	defer f.end()
	if !f.written {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.send(kindEnd, nil); err != nil {
		return f.broken(err)
	}
	_, err := f.await()
	if errors.Is(err, fs.ErrNotExist) {
		err = &fs.PathError{Op: "close", Path: f.path, Err: backend.ErrUnlinked}
	}
	return pathError("close", f.path, err)
}

// serveReader is the guest's end of a file that is read. It fails only in opening it.
func serveReader(ctx context.Context, l *link, session Session, path string, input io.Reader) error {
	f, err := session.OpenFile(ctx, path)
	if err != nil {
		return err
	}
	defer f.Close()
	var buf []byte
	// Once the host has gone, a reply is lost and the next read of input fails.
	for r := (&reply{}); ; {
		_ = sendMessage(l, r)
		var ask [12]byte
		if _, err := io.ReadFull(input, ask[:]); err != nil {
			return nil //nolint:nilerr // the host has closed the file
		}
		offset, size := int64(binary.BigEndian.Uint64(ask[:])), int(min(binary.BigEndian.Uint32(ask[8:]), maxPart))
		if size == 0 {
			info, err := f.Stat()
			r = &reply{Files: []fileInfo{packInfo(info)}, Error: packError(err)}
		} else {
			buf = slices.Grow(buf[:0], size)[:size]
			n, err := f.ReadAt(buf, offset)
			if errors.Is(err, io.EOF) {
				err = nil
			}
			_, _ = frameWriter{l, kindData}.Write(buf[:n])
			r = &reply{Error: packError(err)}
		}
		_ = l.send(kindEnd, nil)
	}
}

// serveWriter is the guest's end of a file that is written.
func serveWriter(ctx context.Context, l *link, session Session, req *request, input io.Reader) (*reply, error) {
	f, err := session.CreateFile(ctx, req.Path, req.Perm)
	if err != nil {
		return nil, err
	}
	var buf []byte
	for {
		_ = sendMessage(l, &reply{Error: packError(err)}) // if the host has gone, the next read fails
		var head [4]byte
		if _, err := io.ReadFull(input, head[:]); err != nil {
			return &reply{}, f.Close()
		}
		size := int(min(binary.BigEndian.Uint32(head[:]), maxPart))
		buf = slices.Grow(buf[:0], size)[:size]
		if _, err = io.ReadFull(input, buf); err == nil {
			_, err = f.Write(buf)
		}
	}
}
