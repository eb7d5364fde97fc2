package agenttools

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/sandbox/sandbox/internal/agent/modeltext"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
)

// checkedWhole is the size up to which all of a file has to be text. Of a larger one, only its
// start and the page are read.
const checkedWhole = 1 << 20

// ReadFileArgs are the arguments of [Set.ReadFile].
type ReadFileArgs struct {
	Path  string `json:"path" jsonschema:"absolute, or relative to the workspace even after a cd"`
	Line  int    `json:"line,omitempty" jsonschema:"the line to start at, counted from 1"`
	Lines int    `json:"lines,omitempty" jsonschema:"at most this many lines"`
	// Offset counts bytes from the start of the file. It cannot be combined with a Line above 1.
	Offset int64 `json:"offset,omitempty" jsonschema:"the byte to start at, for the next part; not a line number"`
}

// ReadFile returns a page of a UTF-8 text file of any size, exactly as the file has it. The page
// ends at a line break if it has one. The notes say how to get the next page, and whether the file
// is empty or masked.
func (s *Set) ReadFile(ctx context.Context, args ReadFileArgs) (Reply, error) {
	switch err := checkPath(args.Path); {
	case err != nil:
		return Reply{}, err
	case args.Line < 0 || args.Lines < 0:
		return Reply{}, errors.New("line and lines cannot be negative; the first line is 1")
	case args.Line > 1 && args.Offset != 0:
		return Reply{}, errors.New("line and offset both say where to start; give only one of them")
	}
	// The host's file comes first, so that a save between the two is never taken as seen.
	resolved, err := s.resolve(ctx, args.Path, true)
	if err != nil {
		return Reply{}, s.explain(ctx, "read", args.Path, err)
	}
	onHost := s.hostVersion(resolved)
	notes := s.look(ctx)

	f, err := s.openText(ctx, args.Path)
	if err != nil {
		return Reply{}, s.explain(ctx, "read", args.Path, err)
	}
	defer f.Close()
	reply, start, err := f.page(args, max(s.pageSize(), utf8.UTFMax))
	if err != nil && !errors.Is(err, errNotText) {
		return Reply{}, s.explain(ctx, "read", args.Path, err)
	}
	now, mask := onHost.beside(f.version), s.maskOver(ctx, resolved)
	contest, contested := s.contests(ctx, map[string]sight{resolved: now})[resolved]
	if err != nil {
		// A model cannot see more of a binary file than that it is one, and may still replace it.
		s.seen.record(resolved, now, contested)
		return Reply{}, err
	}
	notes = append(notes, s.usersEdits(ctx, false)...)
	if contested {
		notes = append(notes, describeContests([]changes.Contest{contest})...)
	}
	known := s.seen.recordPage(resolved, now, contested, span{start, start + int64(len(reply.Text))}, f.size)
	if mask == nil {
		s.watch(resolved, onHost, known)
	}
	switch {
	case mask != nil && mask.Edited:
		notes = append(notes, describeMask(args.Path, mask))
	case mask != nil:
		notes = append(notes, describeMask(args.Path, mask)+", so it only reads as empty; ask the user if you need what it holds")
	case f.size == 0:
		notes = append(notes, "the file is empty")
	}
	reply.Notes = append(reply.Notes, notes...)
	return reply, nil
}

var errNotText = errors.New("not UTF-8 text")

// textFile is an open file, to be read as text.
type textFile struct {
	io.ReaderAt
	io.Closer
	name    string
	size    int64
	version version
	start   []byte // all of a small file
}

func (s *Set) openText(ctx context.Context, name string) (_ *textFile, err error) {
	file, err := s.session.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = file.Close()
		}
	}()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	f := &textFile{ReaderAt: file.(io.ReaderAt), name: name, size: info.Size(), version: stampOf(info), Closer: file}
	limit := int64(8 << 10)
	if f.size <= checkedWhole {
		limit = max(limit, f.size+1)
	}
	start, err := f.bytesAt(0, limit)
	if err != nil {
		return nil, err
	}
	if int64(len(start)) < limit {
		// That is the whole file, whatever size it reports.
		f.ReaderAt, f.size, f.version = bytes.NewReader(start), int64(len(start)), versionOf(start)
	} else {
		start = modeltext.WholeRunes(start)
	}
	f.start = start
	return f, nil
}

func (f *textFile) checkText(data []byte) error {
	if bytes.IndexByte(data, 0) >= 0 || !utf8.Valid(data) {
		return fmt.Errorf("%s is %w (%d bytes); it is binary or in another encoding, so inspect it with a command", briefPath(f.name), errNotText, f.size)
	}
	return nil
}

func (f *textFile) bytesAt(offset, limit int64) ([]byte, error) {
	data := make([]byte, limit)
	n, err := f.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

// findLine returns the offset of a line.
func (f *textFile) findLine(line int) (int64, error) {
	buf := make([]byte, min(f.size, 1<<20))
	offset, passed, ended := int64(0), 0, true
	for offset < f.size {
		n, err := f.ReadAt(buf[:min(int64(len(buf)), f.size-offset)], offset)
		if n == 0 && errors.Is(err, io.EOF) {
			break
		} else if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		count := bytes.Count(buf[:n], []byte("\n"))
		if passed+count >= line-1 {
			if at := offset + int64(afterLines(buf[:n], line-1-passed)); at < f.size {
				return at, nil
			}
		}
		offset, passed, ended = offset+int64(n), passed+count, buf[n-1] == '\n'
	}
	if !ended {
		passed++
	}
	return 0, fmt.Errorf("line %d is past the end of %s, which has %d lines; give an earlier one", line, briefPath(f.name), passed)
}

// afterLines returns the length of the first n lines of data, or of all if it has no more.
func afterLines(data []byte, n int) (length int) {
	for line := range bytes.Lines(data) {
		if n--; n < 0 {
			break
		}
		length += len(line)
	}
	return length
}

// page also returns where the page starts.
func (f *textFile) page(args ReadFileArgs, limit int) (_ Reply, offset int64, err error) {
	if err := f.checkText(f.start); err != nil {
		return Reply{}, 0, err
	}
	offset = args.Offset
	if args.Line > 1 {
		if offset, err = f.findLine(args.Line); err != nil {
			return Reply{}, 0, err
		}
	}
	if offset < 0 || offset > f.size {
		return Reply{}, 0, fmt.Errorf("offset %d is not between 0 and %d", offset, f.size)
	}
	data, err := f.bytesAt(offset, min(int64(limit), f.size-offset))
	if err != nil {
		return Reply{}, 0, err
	}
	if offset+int64(len(data)) < f.size && len(data) == limit {
		if last := bytes.LastIndexByte(data, '\n'); last >= 0 {
			data = data[:last+1]
		}
		data = modeltext.WholeRunes(data)
	}
	if args.Lines > 0 {
		data = data[:afterLines(data, args.Lines)]
	}
	// An offset may fall within a character, which does not make the file binary.
	checked := data
	if offset > 0 {
		checked = modeltext.FromRuneStart(data)
	}
	if err := f.checkText(checked); err != nil {
		return Reply{}, 0, err
	}
	reply := Reply{Text: string(data)}
	if next := offset + int64(len(data)); next < f.size {
		reply.Notes = []string{describeRest(args, data, next, f.size)}
	}
	if args.Lines > 0 && args.Offset > 0 {
		if last, _ := f.bytesAt(offset-1, 1); string(last) != "\n" {
			reply.Notes = append(reply.Notes, fmt.Sprintf("offset counts bytes, so this starts within a line; for line %d, give line in place of offset", offset))
		}
	}
	return reply, offset, nil
}

// describeRest says where a page ends. The next offset serves in every case, and unlike a line
// number it can be reached without reading what lies before it.
func describeRest(args ReadFileArgs, page []byte, next, size int64) string {
	remain := fmt.Sprintf("%d of %d bytes remain; call again with", size-next, size)
	if args.Offset != 0 || args.Line == 0 && args.Lines == 0 {
		return fmt.Sprintf("%s offset %d", remain, next)
	}
	first, count := max(args.Line, 1), bytes.Count(page, []byte("\n"))
	if count == 0 {
		return fmt.Sprintf("line %d is cut after %d bytes; %s offset %d and no line, or with line %d to skip its rest", first, len(page), remain, next, first+1)
	}
	return fmt.Sprintf("lines %d to %d; %s line %d", first, first+count-1, remain, first+count)
}
