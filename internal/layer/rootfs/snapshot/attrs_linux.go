package snapshot

import (
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// isKept reports whether an attribute is recorded. One such as security.capability would
// give a right that the file's writer did not have.
func isKept(name string) bool {
	return strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "system.posix_acl_")
}

// sized calls get with a buffer that is large enough.
func sized(get func([]byte) (int, error)) ([]byte, error) {
	const limit = 64 << 10 // the kernel's, for a value and for a list of names
	n, err := get(nil)
	if err != nil || n == 0 {
		return nil, err
	}
	buf := make([]byte, limit)
	n, err = get(buf)
	return buf[:max(n, 0)], err
}

func attrNames(fd int) ([]string, error) {
	list, err := sized(func(buf []byte) (int, error) { return unix.Flistxattr(fd, buf) })
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	}
	names := slices.DeleteFunc(strings.Split(string(list), "\x00"), func(name string) bool { return !isKept(name) })
	slices.Sort(names)
	return names, err
}

// readAttrs returns, for each attribute, its value in hex, "=", its name and a NUL.
func readAttrs(f *os.File) (string, error) {
	fd := int(f.Fd())
	names, err := attrNames(fd)
	var attrs strings.Builder
	for _, name := range names {
		value, err := sized(func(buf []byte) (int, error) { return unix.Fgetxattr(fd, name, buf) })
		if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.EACCES) {
			continue
		} else if err != nil {
			return "", fmt.Errorf("read the attribute %q: %w", name, err)
		}
		fmt.Fprintf(&attrs, "%x=%s\x00", value, name)
	}
	return attrs.String(), err
}

// writeAttrs sets attributes, where the file system has them.
func writeAttrs(f *os.File, attrs string) error {
	for attr := range strings.SplitSeq(attrs, "\x00") {
		encoded, name, _ := strings.Cut(attr, "=")
		if !isKept(name) {
			continue
		}
		value, err := hex.DecodeString(encoded)
		if err == nil {
			err = unix.Fsetxattr(int(f.Fd()), name, value, 0)
		}
		if err != nil && !errors.Is(err, unix.ENOTSUP) {
			return fmt.Errorf("set the attribute %q: %w", name, err)
		}
	}
	return nil
}

func clearAttrs(f *os.File) error {
	names, err := attrNames(int(f.Fd()))
	for _, name := range names {
		err = errors.Join(err, unix.Fremovexattr(int(f.Fd()), name))
	}
	return err
}
