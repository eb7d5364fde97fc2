package proto

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/sandbox/sandbox/internal/sys/filetree"
)

// A tree is one stream. Each entry is an entryHead, its path and its target. A file that is
// not empty goes on with a runHead and the data for each run, and ends with a runHead whose
// Size is 0 and whose Offset is the file's length. Numbers are big-endian.

type entryHead struct {
	Mode                 uint32 // an fs.FileMode
	Size, Sec            int64
	Nsec                 uint32
	PathSize, TargetSize uint16
	Masked               bool
}

type runHead struct {
	Offset int64
	Size   uint32
}

// WriteTree implements backend.Session.
func (c *Client) WriteTree(ctx context.Context, path string, tree filetree.Tree) error {
	if c.version < filesVersion {
		return c.writeTreeByFile(ctx, path, tree)
	}
	k, err := c.begin(ctx, &request{Op: opWriteTree, Path: path})
	if err != nil {
		return err
	}
	defer k.close()
	if err := k.upload(func(w io.Writer) error { return tree(encodeTree(w)) }); err != nil {
		return err
	}
	_, err = k.await()
	return treeError(path, err)
}

// ReadTree implements backend.Session.
func (c *Client) ReadTree(ctx context.Context, path string, visit filetree.Visit) error {
	if c.version < filesVersion {
		return c.readTreeByFile(ctx, path, visit)
	}
	err := c.download(ctx, &request{Op: opReadTree, Path: path}, func(r io.Reader) error { return decodeTree(r)(visit) })
	if errors.Is(err, ErrProtocol) && c.Err() == nil {
		return c.rejectReply(err)
	}
	return treeError(path, err)
}

// treeError keeps the guest's own words, which name the entry.
func treeError(path string, err error) error {
	if Reported(err) {
		return &fs.PathError{Op: "copy", Path: path, Err: err}
	}
	return err
}

func encodeTree(w io.Writer) filetree.Visit {
	buf := make([]byte, maxData)
	put := func(offset int64, data *io.LimitedReader) error {
		for {
			n, err := data.Read(buf)
			if n > 0 {
				if err := binary.Write(w, binary.BigEndian, runHead{offset, uint32(n)}); err != nil {
					return err
				}
				if _, err := w.Write(buf[:n]); err != nil {
					return err
				}
			}
			if offset += int64(n); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
		}
	}
	return func(e *filetree.Entry) error {
		head := entryHead{
			Mode: uint32(e.Mode), Size: e.Size, Sec: e.ModTime.Unix(), Nsec: uint32(e.ModTime.Nanosecond()),
			PathSize: uint16(len(e.Path)), TargetSize: uint16(len(e.Target)), Masked: e.Masked,
		}
		if err := binary.Write(w, binary.BigEndian, head); err != nil {
			return err
		}
		if _, err := io.WriteString(w, e.Path+e.Target); err != nil || e.Size == 0 {
			return err
		}
		length, err := e.Content(put)
		if err != nil {
			return err
		}
		return binary.Write(w, binary.BigEndian, runHead{Offset: length})
	}
}

// decodeTree checks only the stream's own form. Its paths are for filetree.Write to judge.
func decodeTree(stream io.Reader) filetree.Tree {
	return func(visit filetree.Visit) error {
		r := bufio.NewReader(stream)
		for {
			var head entryHead
			if err := binary.Read(r, binary.BigEndian, &head); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if err := decodeEntry(r, &head, visit); err != nil {
				return err
			}
		}
	}
}

func decodeEntry(r io.Reader, head *entryHead, visit filetree.Visit) error {
	if head.PathSize > maxPath || head.TargetSize > maxPath || head.Size < filetree.Unknown {
		return violation("an impossible entry of a tree")
	}
	names := make([]byte, head.PathSize+head.TargetSize)
	if _, err := io.ReadFull(r, names); err != nil {
		return unexpected(err)
	}
	e := &filetree.Entry{
		Path: string(names[:head.PathSize]), Target: string(names[head.PathSize:]), Masked: head.Masked,
		Mode: fs.FileMode(head.Mode), Size: head.Size, ModTime: time.Unix(head.Sec, int64(head.Nsec)),
	}
	unread := head.Size != 0
	if unread {
		e.Content = func(put func(int64, *io.LimitedReader) error) (int64, error) {
			unread = false
			return decodeRuns(r, head.Size, put)
		}
	}
	if err := visit(e); err != nil || !unread {
		return err
	}
	_, err := e.Content(func(_ int64, data *io.LimitedReader) error {
		_, err := io.Copy(io.Discard, data)
		return err
	})
	return err
}

func decodeRuns(r io.Reader, size int64, put func(int64, *io.LimitedReader) error) (int64, error) {
	if size == filetree.Unknown {
		size = 1 << 62
	}
	data := &io.LimitedReader{R: r}
	var run runHead
	for at := int64(0); ; at = run.Offset + int64(run.Size) {
		if err := binary.Read(r, binary.BigEndian, &run); err != nil {
			return 0, unexpected(err)
		}
		if run.Offset < at || run.Offset > size-int64(run.Size) {
			return 0, violation("data outside its file")
		}
		if run.Size == 0 {
			return run.Offset, nil
		}
		data.N = int64(run.Size)
		if err := put(run.Offset, data); err != nil {
			return 0, err
		}
		if data.N > 0 {
			return 0, io.ErrUnexpectedEOF
		}
	}
}
