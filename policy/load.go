package policy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"

	"github.com/sandbox/sandbox/internal/sys/pathname"
)

const maxFileSize = 1 << 20

// Load reads a policy file, whose path may start with "~/". Relative paths in the
// file start at the file's directory, or at the working directory if it is a pipe. A
// mistake in the file is reported with the file's name and the line.
func Load(path string) (*Policy, error) {
	if err := pathname.ExpandHome(&path); err != nil {
		return nil, fmt.Errorf("policy: %w", err)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("policy: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("policy: %w", err)
	}
	dir, file := ".", ""
	if info, err := f.Stat(); err == nil && info.Mode().IsRegular() && path != "/dev/stdin" {
		file, err = filepath.Abs(path)
		if err != nil {
			return nil, fmt.Errorf("policy: %w", err)
		}
		dir = filepath.Dir(file)
	}
	p, err := parse(data, dir)
	if err != nil {
		return nil, fmt.Errorf("policy: %s: %w", path, err)
	}
	p.file = file
	return p, nil
}

// Parse is [Load] for a file's content. Relative paths start at dir.
func Parse(data []byte, dir string) (*Policy, error) {
	p, err := parse(data, dir)
	if err != nil {
		return nil, fmt.Errorf("policy: %w", err)
	}
	return p, nil
}

func parse(data []byte, dir string) (*Policy, error) {
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("larger than the limit of %d MiB", maxFileSize>>20)
	}
	data = toUTF8(data)
	if err := checkKeys(data); err != nil {
		return nil, err
	}
	p := new(Policy)
	if err := toml.Unmarshal(data, p); err != nil {
		return nil, syntaxError(data, err)
	}
	if p.Version == 0 {
		return nil, fmt.Errorf(`no version: start the file with "version = %d"`, Version)
	}
	// A command line appears in its events, so a file that some program runs, such as
	// ~/.bash_profile, must not be created as a log.
	if p.Events != "" && !strings.HasSuffix(p.Events, ".jsonl") {
		return nil, errors.New(`events: the file's name must end in ".jsonl"`)
	}
	return p, p.resolvePaths(dir)
}

// syntaxError formats a TOML error with its line number. It leaves out the library's
// excerpt of the file, which could hold secrets or terminal escapes.
func syntaxError(data []byte, err error) error {
	bad, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return err
	}
	line, column := bad.Position()
	// Text pasted from a web page often has curly quotes and no-break spaces. The
	// library would name only the first byte of such a character.
	if lines := bytes.SplitN(data, []byte("\n"), line+1); len(lines) >= line && column <= len(lines[line-1]) {
		if r, size := utf8.DecodeRune(lines[line-1][column-1:]); size > 1 {
			return fmt.Errorf("line %d: not valid TOML: unexpected character %#U; use plain spaces and quotes", line, r)
		}
	}
	// The library offers its reason only as this text, which reads "toml: REASON".
	return fmt.Errorf("line %d: not valid %.200s", line, bad.Error())
}

// toUTF8 converts UTF-16 to UTF-8, and removes a byte order mark and CRLF line
// endings. Windows editors and PowerShell produce all three.
func toUTF8(data []byte) []byte {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte("\xff\xfe")):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte("\xfe\xff")):
		order = binary.BigEndian
	}
	if order != nil && len(data)%2 == 0 {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		data = []byte(string(utf16.Decode(units)))
	}
	return bytes.ReplaceAll(bytes.TrimPrefix(data, []byte("\ufeff")), []byte("\r\n"), []byte("\n"))
}
