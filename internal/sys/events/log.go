package events

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// Log is a file of JSON lines.
type Log struct {
	path string

	mu   sync.Mutex
	file *os.File // nil once closed
	torn bool     // the file does not end with a whole line
	err  error    // the first failure to write
}

// OpenLog opens or creates the log at an absolute path. It refuses a file that has other content,
// so that a mistaken path damages nothing.
func OpenLog(path string) (*Log, error) {
	l := &Log{path: path}
	return l, l.open()
}

func (l *Log) open() error {
	if info, err := os.Lstat(l.path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", l.path)
	}
	file, err := os.OpenFile(l.path, os.O_RDWR|os.O_APPEND|os.O_CREATE|noFollow, 0o600)
	if err != nil {
		return err
	}
	if err := l.adopt(file); err != nil {
		_ = file.Close()
		return fmt.Errorf("%s: %w", l.path, err)
	}
	l.file = file
	return nil
}

func (l *Log) adopt(file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := checkOwn(info); err != nil {
		return err
	}
	if info.Size() > 0 {
		var version int
		if _, err := fmt.Fscanf(io.NewSectionReader(file, 0, 64), `{"version":%d,"kind":"`, &version); err != nil {
			return errors.New("the file has something other than events in it; name a new one")
		}
		last := make([]byte, 1)
		if _, err := file.ReadAt(last, info.Size()-1); err != nil {
			return err
		}
		l.torn = last[0] != '\n'
	}
	if info.Mode().Perm() != 0o600 {
		return file.Chmod(0o600)
	}
	return nil
}

// Write appends a line in one system call, so that processes can share a log. After Close it
// opens the file again, for that one line.
func (l *Log) Write(line []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file == nil {
		if l.open() != nil {
			return
		}
		defer l.close()
	}
	if l.torn {
		line = append([]byte{'\n'}, line...)
	}
	n, err := l.file.Write(append(line, '\n'))
	if n > 0 {
		l.torn = err != nil
	}
	if l.err == nil {
		l.err = err
	}
}

// Close returns the first failure to write, if there was one. l may be nil.
func (l *Log) Close() error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.close()
	if l.err != nil {
		return fmt.Errorf("the event log is incomplete: %w", l.err)
	}
	return nil
}

func (l *Log) close() {
	if l.file != nil {
		l.err, l.file = errors.Join(l.err, l.file.Close()), nil
	}
}

// Exposure returns the one of the writable paths through which a command could change the file
// at an absolute path, or what that path leads to. It returns "" if there is none.
func Exposure(path string, writable []string) string {
	passed := route(path)
	for _, name := range writable {
		info, err := os.Stat(name)
		if err != nil {
			continue
		}
		for _, on := range passed {
			if os.SameFile(info, on) {
				return name
			}
		}
	}
	return ""
}

// route returns the existing files and directories through which an absolute path resolves.
func route(path string) (passed []fs.FileInfo) {
	const maxLinks = 40
	const separator = string(filepath.Separator)
	at, rest := "", path
	for links := 0; rest != "" && links <= maxLinks; {
		name := ""
		if filepath.IsAbs(rest) {
			volume := filepath.VolumeName(rest)
			at, rest = volume+separator, strings.TrimLeft(rest[len(volume):], separator)
		} else {
			name, rest, _ = strings.Cut(rest, separator)
			rest = strings.TrimLeft(rest, separator)
		}
		next := filepath.Join(at, name)
		info, err := os.Lstat(next)
		if err != nil {
			break
		}
		if target, err := os.Readlink(next); err == nil {
			links, rest = links+1, target+separator+rest
		} else {
			at, passed = next, append(passed, info)
		}
	}
	return passed
}
