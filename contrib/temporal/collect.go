package temporal

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"path"
	"unicode/utf8"

	"github.com/sandbox/sandbox"
)

const (
	defaultCollected, maxCollected = 64 << 10, 1 << 20
	// maxVisited bounds the files and directories that one job's Collect looks at.
	maxVisited = 4096
	// The JSON of a result has this much room for the names of its files, and for its notes of
	// those that it lacks.
	namesRoom, notesRoom = 32 << 10, 4 << 10
)

// collector reads files out of a sandbox, whose commands may have made anything there.
type collector struct {
	s       *sandbox.Session
	files   map[string][]byte
	notes   []string
	unnoted int

	// What is left of each limit.
	content, names, notesRoom, visits int
}

// collect returns Result.Files and Result.Uncollected.
func collect(ctx context.Context, s *sandbox.Session, job Job) (map[string][]byte, []string, error) {
	if len(job.Collect) == 0 {
		return nil, nil, nil
	}
	const lastNote = 64
	c := &collector{s: s, files: map[string][]byte{}, content: job.collectLimit(), names: namesRoom, notesRoom: notesRoom - lastNote, visits: maxVisited}
	for _, name := range job.Collect {
		info, err := s.Stat(ctx, name)
		if err == nil {
			err = c.take(ctx, name, info.IsDir())
		}
		if err := c.forgive(name, err); err != nil {
			return nil, nil, err
		}
	}
	if c.unnoted > 0 {
		c.notes = append(c.notes, fmt.Sprintf("and %d more", c.unnoted))
	}
	return c.files, c.notes, nil
}

// collectCost is the largest JSON size of what collect returns.
func (j Job) collectCost() int {
	if len(j.Collect) == 0 {
		return 0
	}
	return base64.StdEncoding.EncodedLen(j.collectLimit()) + namesRoom + notesRoom
}

// forgive notes a file that cannot be collected, and returns only a failure of the sandbox.
func (c *collector) forgive(name string, err error) error {
	if _, marked := errors.AsType[jobError](err); !marked && !aboutAFile(err) {
		return err
	}
	if aboutAFile(err) {
		for errors.Unwrap(err) != nil {
			err = errors.Unwrap(err) // the outer ones repeat the name
		}
	}
	note := brief(fmt.Sprintf("%.200q: %v", name, err))
	if size := jsonSize(note) + 1; size <= c.notesRoom {
		c.notes, c.notesRoom = append(c.notes, note), c.notesRoom-size
	} else {
		c.unnoted++
	}
	return nil
}

func (c *collector) take(ctx context.Context, name string, isDir bool) error {
	if !isDir {
		return c.takeFile(ctx, name)
	}
	entries, err := c.s.ReadDir(ctx, name)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if c.visits--; c.visits < 0 {
			return jobError{fmt.Errorf("the rest is beyond the limit of %d entries", maxVisited)}
		}
		child := path.Join(name, entry.Name())
		err = jobError{errors.New("it is not a regular file")}
		if entry.IsDir() || entry.Type().IsRegular() {
			err = c.take(ctx, child, entry.IsDir())
		}
		if err := c.forgive(child, err); err != nil {
			return err
		}
	}
	return nil
}

func (c *collector) takeFile(ctx context.Context, name string) error {
	const punctuation = len(`:"",`) + 4 // and Base64's padding
	nameSize := jsonSize(name) + punctuation
	switch _, taken := c.files[name]; {
	case taken:
		return nil
	case !utf8.ValidString(name):
		return jobError{errors.New("its name is not UTF-8")}
	case nameSize > c.names:
		return jobError{fmt.Errorf("the files' names take more than %d KiB; collect an archive", namesRoom>>10)}
	}
	f, err := c.s.Open(ctx, name)
	if err != nil {
		return err
	}
	defer f.Close()
	tooLarge := jobError{fmt.Errorf("it has more than the %d bytes that are left of CollectLimit", c.content)}
	if info, err := f.Stat(); err == nil && info.Size() > int64(c.content) {
		return tooLarge
	}
	// A background process may still be writing.
	data, err := io.ReadAll(io.LimitReader(f, int64(c.content)+1))
	if err != nil {
		return err
	}
	if len(data) > c.content {
		return tooLarge
	}
	c.files[name] = data
	c.content, c.names = c.content-len(data), c.names-nameSize
	return nil
}
