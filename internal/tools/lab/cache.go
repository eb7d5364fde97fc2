//go:build linux

package main

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/sandbox/sandbox/internal/sys/flock"
)

// cacheVersion changes with the layout or the recipe of anything in the cache.
const cacheVersion = "v1"

// cached returns the directory that build fills, building it only once however
// many labs ask at the same time.
func cached(name string, build func(dir string) error) (string, error) {
	base := os.Getenv("SANDBOX_LAB_CACHE")
	if base == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("%w; set SANDBOX_LAB_CACHE", err)
		}
		base = filepath.Join(user, "sandbox-lab")
	}
	dir, err := filepath.Abs(filepath.Join(base, cacheVersion, name))
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	lock, err := os.Create(dir + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := flock.Wait(context.Background(), int(lock.Fd()), flock.Exclusive); err != nil {
		return "", err
	}
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	fmt.Fprintln(os.Stderr, "lab: making", dir)
	draft := dir + ".draft"
	if err := os.RemoveAll(draft); err != nil {
		return "", err
	}
	defer os.RemoveAll(draft)
	if err := os.Mkdir(draft, 0o755); err != nil {
		return "", err
	}
	if err := build(draft); err != nil {
		return "", err
	}
	return dir, os.Rename(draft, dir)
}

// hostTools maps each program that the lab runs to its Debian package.
var hostTools = map[string]string{
	"busybox": "busybox-static", "cpio": "cpio",
	"depmod": "kmod", "modprobe": "kmod", "mke2fs": "e2fsprogs", "apt-get": "apt", "dpkg-deb": "dpkg",
}

func checkTools(boots []config) error {
	// An ordinary user's PATH lacks the directories of mke2fs and depmod.
	if err := os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"); err != nil {
		return err
	}
	needed := maps.Clone(hostTools)
	for _, c := range boots {
		if emulator := emulators[c.arch()]; !hosts[c.host].local {
			needed[emulator.program] = emulator.pkg
		}
	}
	for program, pkg := range needed {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%s is missing: the lab needs Debian 12 with the package %s", program, pkg)
		}
	}
	return nil
}

// output runs cmd and returns what it printed, or an error with its complaint.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd.Args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(string(out)), nil
}

func tool(ctx context.Context, dir, name string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = dir
	return output(cmd)
}

// makeDisk writes a sparse ext4 image of tree, whose files root will own.
func makeDisk(ctx context.Context, image, tree string, gib int) error {
	cmd := exec.CommandContext(ctx, "mke2fs", "-q", "-t", "ext4", "-O", "^has_journal,^metadata_csum,^resize_inode", "-m", "0",
		"-E", "nodiscard,lazy_itable_init=1", "-d", tree, image, strconv.Itoa(gib)+"G")
	if uid := os.Geteuid(); uid != 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{HostID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
	}
	_, err := output(cmd)
	return err
}
