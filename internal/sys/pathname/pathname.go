// Package pathname answers the questions about file names that several packages
// have: whether one lies beneath another, and what a leading "~" means.
package pathname

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandbox/sandbox/internal/spec"
)

// Cut reports whether name is dir or lies beneath it, and returns the rest of
// name, which is empty or starts with a separator. It compares only text, so both
// must be clean, and the caller resolves symlinks first where they matter.
func Cut(name, dir string) (rest string, ok bool) {
	if dir != "" && os.IsPathSeparator(dir[len(dir)-1]) {
		dir = dir[:len(dir)-1]
	}
	rest, ok = strings.CutPrefix(name, dir)
	return rest, ok && (rest == "" || os.IsPathSeparator(rest[0]))
}

// Within reports whether name is dir or lies beneath it, as Cut does. Every
// relative name is within ".".
func Within(name, dir string) bool {
	if dir == "." {
		return !filepath.IsAbs(name)
	}
	_, ok := Cut(name, dir)
	return ok
}

// CutHome reports whether name is "~" or starts with "~/", and returns what
// follows the "~". Unlike a shell, it gives "~user" no meaning.
func CutHome(name string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(name, "~")
	return rest, ok && (rest == "" || rest[0] == '/')
}

// ExpandHome replaces a leading "~" in each name with the caller's home directory.
// A shell leaves it alone in quotes and after "--flag=".
func ExpandHome(names ...*string) error {
	for _, name := range names {
		rest, ok := CutHome(*name)
		if !ok {
			continue
		}
		home, err := os.UserHomeDir()
		if err != nil {
			return fmt.Errorf("%s: %w", *name, err)
		}
		*name = home + rest
	}
	return nil
}

// OnHost turns a path that a caller gave into an absolute one, with its leading
// "~" expanded.
func OnHost(name string) (string, error) {
	if err := spec.CheckText("path", name); err != nil {
		return "", err
	}
	if name == "" {
		return "", errors.New("the path is empty")
	}
	if err := ExpandHome(&name); err != nil {
		return "", err
	}
	return filepath.Abs(name)
}
