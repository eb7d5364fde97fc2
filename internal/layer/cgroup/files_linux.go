package cgroup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// These helpers avoid os.Open, which would add every cgroup file to the
// runtime's poller and take it out again.

func open(path string, flags int) (*os.File, error) {
	for {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0)
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

func write(dir, name, value string) error {
	f, err := open(dir+"/"+name, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(value)
	return err
}

func read(dir, name string) (string, error) {
	f, err := open(dir+"/"+name, unix.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(f)
	return string(text), err
}

// readNumber reads a file of "key value" lines, or with no key a bare number.
func readNumber(dir, name, key string) (int64, error) {
	text, err := read(dir, name)
	if err != nil {
		return 0, err
	}
	n, ok := number(text, key)
	if !ok {
		return 0, fmt.Errorf("%s/%s holds no number %q", dir, name, key)
	}
	return n, nil
}

func number(text, key string) (int64, bool) {
	if key != "" {
		key += " "
	}
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, key); ok {
			n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}

// processes lists a group's own processes. On v2, one that is outside the
// caller's PID namespace appears as 0.
func processes(dir string) ([]int, error) {
	text, err := read(dir, "cgroup.procs")
	var pids []int
	for field := range strings.FieldsSeq(text) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// children lists the paths of the groups directly beneath dir.
func children(dir string) []string {
	entries, _ := os.ReadDir(dir)
	var dirs []string
	for _, e := range entries {
		if e.IsDir() {
			dirs = append(dirs, dir+"/"+e.Name())
		}
	}
	return dirs
}

func exists(dir, name string) bool { return unix.Access(dir+"/"+name, unix.F_OK) == nil }

// gone reports whether err says that a group has been removed.
func gone(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV) }
