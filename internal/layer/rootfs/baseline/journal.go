package baseline

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// A journal is a file of frames, to which a session only appends. Journals can be joined
// end to end, and a later record of a path replaces an earlier one. Its version is that of
// the manifest which names its part. All numbers are big-endian.
//
// A frame is a kind (8 bits), a length (32 bits) and that many bytes:
//
//	recordsFrame   for each record: a Record, the length of its path (32 bits), the path
//	contentsFrame  for each file: its hash, its size (32 bits), its bytes
//	sinceFrame     Unix nanoseconds (64 bits)
const (
	recordsFrame = iota + 1
	contentsFrame
	sinceFrame

	headerLen = 5
	// flushAt bounds what waits in memory, and so the length of a frame.
	flushAt  = 1 << 20
	maxFrame = 64 << 20
)

// Journal is the name of the journal in a part of a checkpoint.
const Journal = "baseline"

// MaxContent is the size of the largest file whose content is kept for a merge.
const MaxContent = 16 << 20

var errFrame = errors.New("a frame is malformed")

type journal struct {
	path    string   // empty while the baseline lives in memory alone
	earlier []string // oldest first
	// These wait for the next flush.
	records, contents []byte
	since             int64
}

func (j *journal) addSince(since int64) { j.since = since }

func (j *journal) addRecord(name string, r Record) {
	if j.path == "" {
		return
	}
	j.records, _ = binary.Append(j.records, binary.BigEndian, r) // a Record has a fixed size
	j.records = append(binary.BigEndian.AppendUint32(j.records, uint32(len(name))), name...)
	if len(j.records) > flushAt {
		_ = j.flush() // the records stay, and Flush reports a failure that lasts
	}
}

func appendFrame(buf []byte, kind byte, body []byte) []byte {
	if len(body) == 0 {
		return buf
	}
	return append(binary.BigEndian.AppendUint32(append(buf, kind), uint32(len(body))), body...)
}

// flush drops the contents if it fails. That costs only a merge, and keeps a full disk
// from filling the memory.
func (j *journal) flush() error {
	if j.path == "" || len(j.records)+len(j.contents) == 0 && j.since == 0 {
		return nil
	}
	buf := appendFrame(appendFrame(nil, contentsFrame, j.contents), recordsFrame, j.records)
	if j.since != 0 {
		buf = appendFrame(buf, sinceFrame, binary.BigEndian.AppendUint64(nil, uint64(j.since)))
	}
	j.contents = nil
	f, err := os.OpenFile(j.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	end, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if _, err := f.Write(buf); err != nil {
		return errors.Join(err, f.Truncate(end))
	}
	j.records, j.since = nil, 0
	return nil
}

// Attach makes later changes go to the journal at path, or nowhere if it is empty.
// earlier lists the journals that hold the baseline so far, oldest first.
func (b *Baseline) Attach(path string, earlier []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.journal.path, b.journal.earlier = path, earlier
}

// Flush writes the changes so far to the journal.
func (b *Baseline) Flush() error { return b.AtRest(func() error { return nil }) }

// AtRest flushes the journal, and keeps it from changing while use copies or moves it.
func (b *Baseline) AtRest(use func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.journal.flush(); err != nil {
		return fmt.Errorf("record the workspace's baseline: %w", err)
	}
	return use()
}

// Keep stores the content of a regular file for Content, if a merge or a Sync could use it.
func (b *Baseline) Keep(name string, hash owner.Hash, content []byte) {
	binaryFile := bytes.IndexByte(content, 0) >= 0
	b.mu.Lock()
	defer b.mu.Unlock()
	j := &b.journal
	if j.path == "" || len(content) > MaxContent || binaryFile && !isGitIndex(b.stored(name)) {
		return
	}
	j.contents = append(binary.BigEndian.AppendUint32(append(j.contents, hash[:]...), uint32(len(content))), content...)
	if len(j.contents) > flushAt {
		_ = j.flush() // as in addRecord
	}
}

// Contents calls found with each of the wanted contents that was kept. One pass over the
// journals serves them all. more lists further journals to look in.
func (b *Baseline) Contents(wanted map[owner.Hash]bool, more []string, found func(owner.Hash, []byte)) {
	b.mu.Lock()
	_ = b.journal.flush() // what cannot be read counts as not kept
	journals := slices.Concat(more, b.journal.earlier, []string{b.journal.path})
	b.mu.Unlock()
	for _, name := range slices.Backward(journals) {
		if len(wanted) == 0 {
			return
		}
		_, _ = readFrames(name, contentsFrame, contentsFrame, func(_ byte, body []byte) error {
			for len(body) > 0 {
				hash, content, rest, ok := cutSized(body, len(owner.Hash{}))
				if !ok {
					return errFrame
				}
				body = rest
				if want := owner.Hash(hash); wanted[want] && hashOf(content) == want {
					delete(wanted, want)
					found(want, content)
				}
			}
			return nil
		})
	}
}

func hashOf(content []byte) owner.Hash {
	hash, _ := owner.HashOf(context.Background(), bytes.NewReader(content), int64(len(content))) // memory cannot fail
	return hash
}

// cutSized splits off a head of a fixed length, and a value that follows its own length.
func cutSized(body []byte, headLen int) (head, value, rest []byte, ok bool) {
	start := headLen + 4
	if len(body) < start || uint64(len(body)-start) < uint64(binary.BigEndian.Uint32(body[headLen:])) {
		return nil, nil, nil, false
	}
	end := start + int(binary.BigEndian.Uint32(body[headLen:]))
	return body[:headLen], body[start:end], body[end:], true
}

// readFrames calls use with each frame of two kinds, and returns where the last whole frame
// ends. A journal that does not exist is empty.
func readFrames(name string, kind, otherKind byte, use func(kind byte, body []byte) error) (end int64, err error) {
	f, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	for err == nil && end+headerLen <= size {
		var head [headerLen]byte
		if _, err := f.ReadAt(head[:], end); err != nil {
			return end, err
		}
		length := int64(binary.BigEndian.Uint32(head[1:]))
		switch {
		case head[0] < recordsFrame || head[0] > sinceFrame || length > maxFrame:
			return end, errFrame
		case end+headerLen+length > size:
			return end, nil
		case head[0] == kind || head[0] == otherKind:
			body := make([]byte, length)
			_, err = f.ReadAt(body, end+headerLen)
			if err := cmp.Or(err, use(head[0], body)); err != nil {
				return end, err
			}
		}
		end += headerLen + length
	}
	return end, err
}

// Load reads journals, oldest first.
func Load(journals []string) (*Baseline, error) {
	b := New()
	for _, name := range journals {
		if _, err := readFrames(name, recordsFrame, sinceFrame, b.replay); err != nil {
			return nil, fmt.Errorf("%s is damaged: %w", name, err)
		}
	}
	return b, nil
}

// LastSince returns the Since of some journals in Unix nanoseconds, or 0 if they have none.
func LastSince(journals []string) int64 {
	b := New()
	for i := len(journals) - 1; i >= 0 && b.since == 0; i-- {
		_, _ = readFrames(journals[i], sinceFrame, sinceFrame, b.replay) // Load reports damage
	}
	return b.since
}

func (b *Baseline) replay(kind byte, body []byte) error {
	if kind == sinceFrame {
		_, err := binary.Decode(body, binary.BigEndian, &b.since)
		return err
	}
	for recordLen := binary.Size(Record{}); len(body) > 0; {
		head, raw, rest, ok := cutSized(body, recordLen)
		name := string(raw)
		if !ok || name != path.Clean(name) || path.IsAbs(name) || strings.HasPrefix(name+"/", "../") {
			return errFrame
		}
		var r Record
		if _, err := binary.Decode(head, binary.BigEndian, &r); err != nil {
			return err
		}
		b.set(name, r)
		body = rest
	}
	return nil
}

// Repair cuts off what a crash or a power cut has left unfinished at a journal's end. The
// paths whose records go with it are judged by their timestamps, against an earlier Since.
func Repair(name string) error {
	end, err := readFrames(name, recordsFrame, sinceFrame, New().replay)
	if err != nil && !errors.Is(err, errFrame) {
		return fmt.Errorf("%s is damaged: %w", name, err)
	}
	if err := os.Truncate(name, end); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Append adds the journal src to dst, from an offset on, and returns the size of src. It
// creates dst only if there is something to add.
func Append(dst, src string, offset int64) (size int64, err error) {
	from, err := os.Open(src)
	if errors.Is(err, fs.ErrNotExist) {
		return offset, nil
	} else if err != nil {
		return 0, err
	}
	defer from.Close()
	if size, err = from.Seek(0, io.SeekEnd); err != nil || size == offset {
		return size, err
	}
	to, err := os.OpenFile(dst, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	_, err = io.Copy(to, io.NewSectionReader(from, offset, size-offset))
	return size, errors.Join(err, to.Close())
}
