//go:build linux

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/tools/lab/image"
)

// prepareHost changes what runc sees of the host, in the private mount namespace.
func prepareHost() error {
	// runc looks its children up in /proc, which must match the new PID namespace.
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mount /proc: %w", err)
	}
	// On cgroup v2, runc would make its group beside the caller's and not beneath it.
	readOnly := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	if err := unix.MountSetattr(unix.AT_FDCWD, "/sys/fs/cgroup", unix.AT_RECURSIVE, readOnly); err != nil {
		return fmt.Errorf("make /sys/fs/cgroup read-only: %w", err)
	}
	return nil
}

// mountRoot mounts the container's root at scratch/root: an overlay that shows the
// host's system directories, and keeps its changes in memory.
func mountRoot(scratch string) error {
	// Relative names keep the scratch directory's path out of the mount options.
	if err := errors.Join(os.Chdir(scratch), os.Mkdir("layer", 0o700), os.Mkdir("root", 0o700)); err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", "layer", "tmpfs", 0, ""); err != nil {
		return fmt.Errorf("mount the upper layer: %w", err)
	}
	entries, err := os.ReadDir("/")
	errs := []error{err, os.Mkdir("layer/upper", 0o755), os.Chmod("layer/upper", 0o755), os.Mkdir("layer/work", 0o700)}
	for _, entry := range entries {
		if !slices.Contains(image.System, entry.Name()) {
			errs = append(errs, unix.Mknod("layer/upper/"+entry.Name(), unix.S_IFCHR, 0)) // a whiteout
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if err := unix.Mount("overlay", "root", "overlay", 0, "lowerdir=/,upperdir=layer/upper,workdir=layer/work"); err != nil {
		return fmt.Errorf("mount the root: %w", err)
	}
	return errors.Join(image.Furnish("root"), os.WriteFile("root/.dockerenv", nil, 0o755))
}

// networkFiles are the files that Docker mounts over the image's own.
var networkFiles = map[string]string{
	"hostname":    hostname + "\n",
	"hosts":       "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n",
	"resolv.conf": "nameserver 127.0.0.1\n",
}

// makeVolume makes a named volume. As in Docker, it takes its mode from the image's
// directory at the same place.
func makeVolume(scratch, name, target string) (string, error) {
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("%q is neither an absolute path nor a volume's name", name)
	}
	mode, inImage := image.Dirs[target]
	if !inImage {
		mode = fs.FileMode(0o755)
	}
	dir := filepath.Join(scratch, "volumes", name)
	return dir, errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, mode))
}
