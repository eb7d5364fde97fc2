package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/term"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/policy"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(descriptor(f)) }

// descriptor returns f's file descriptor. f.Fd can switch the file to blocking mode,
// which would affect every process that shares it.
func descriptor(f *os.File) int {
	n := -1
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { n = int(fd) })
	}
	return n
}

// terminalSize returns the size of the caller's terminal. If no standard stream is a
// terminal, it returns zero, which means the default size.
func terminalSize() sandbox.TTY {
	for _, f := range []*os.File{os.Stdout, os.Stdin, os.Stderr} {
		if cols, rows, err := term.GetSize(descriptor(f)); err == nil {
			return sandbox.TTY{Rows: uint16(rows), Cols: uint16(cols)}
		}
	}
	return sandbox.TTY{}
}

// rawMode puts the caller's terminal in raw mode, so that the command's terminal
// handles line editing and keys such as Ctrl-C.
func rawMode(f *os.File) (restore func(), err error) {
	fd := descriptor(f)
	before, err := term.MakeRaw(fd)
	if err != nil {
		return nil, fmt.Errorf("put the terminal in raw mode: %w", err)
	}
	return func() { _ = term.Restore(fd, before) }, nil // it fails once the terminal has gone
}

// terminalEnv returns the terminal variables to pass on. It includes TERM only if
// the sandbox will have a terminfo entry for it. Otherwise the library's default,
// which every system knows, works better.
func terminalEnv(p *policy.Policy) []string {
	env, name := []string{"COLORTERM"}, os.Getenv("TERM")
	if name == "" || p.Image.Ref != "" || p.VM.Bundle != "" {
		return env
	}
	for _, dir := range []string{"/usr/share/terminfo", "/lib/terminfo"} {
		if _, err := os.Stat(filepath.Join(dir, name[:1], name)); err == nil {
			return append(env, "TERM")
		}
	}
	return env
}

// reviewable returns a writer for printing a patch to f. On a terminal it escapes
// control characters.
func reviewable(f *os.File) io.Writer {
	to := &console{file: f}
	if isTerminal(f) {
		return &escaper{to: to}
	}
	return to
}

// escaper escapes the control characters in text that a command wrote, so that
// a patch cannot hide its own lines from the person who reviews it.
type escaper struct {
	to      io.Writer
	pending []byte
}

func (v *escaper) Write(p []byte) (int, error) {
	v.pending = append(v.pending, p...)
	// Write only complete lines, so that no UTF-8 character is split.
	last := bytes.LastIndexByte(p, '\n')
	if last < 0 {
		return len(p), nil
	}
	end := len(v.pending) - len(p) + last + 1
	var b strings.Builder
	for line := range strings.Lines(string(v.pending[:end])) {
		cells := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		for i, cell := range cells {
			cells[i] = printable(cell)
		}
		b.WriteString(strings.Join(cells, "\t") + "\n")
	}
	v.pending = v.pending[end:]
	_, err := io.WriteString(v.to, b.String())
	return len(p), err
}
