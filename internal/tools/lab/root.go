//go:build linux

package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/tools/lab/job"
)

type rootDisk struct {
	image   string
	missing []string // the optional programs that the disk lacks
}

var (
	rootFiles = map[string]string{
		"etc/passwd":        "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534:nobody:/home/nobody:/bin/bash\nmessagebus:x:100:101::/nonexistent:/usr/sbin/nologin\n",
		"etc/shadow":        "root:*:19000::::::\nnobody:*:19000::::::\n",
		"etc/group":         "root:x:0:\ntty:x:5:\nmessagebus:x:101:\nnogroup:x:65534:\n",
		"etc/subuid":        "nobody:100000:65536\n",
		"etc/subgid":        "nobody:100000:65536\n",
		"etc/hosts":         "127.0.0.1 localhost lab\n::1 localhost\n",
		"etc/hostname":      "lab\n",
		"etc/machine-id":    "1ab01ab01ab01ab01ab01ab01ab01ab0\n",
		"etc/resolv.conf":   "nameserver 127.0.0.1\n",
		"etc/nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n",
	}
	// generatedFiles are made by the packages' install scripts, so dpkg does not list
	// them.
	generatedFiles = []string{
		"/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/certs/java/cacerts", "/etc/pam.d/common-*",
		"/usr/lib/jvm/java-17-openjdk-amd64/lib/server/*.jsa",
	}
	unwantedDirs = []string{"/usr/share/doc/", "/usr/share/man/", "/usr/share/info/", "/usr/share/locale/", "/usr/include/node/"}
)

func makeRoot(ctx context.Context) (rootDisk, error) {
	installed, err := installedPackages(ctx)
	if err != nil {
		return rootDisk{}, err
	}
	chosen, missing, err := installed.forGuest()
	if err != nil {
		return rootDisk{}, err
	}
	key := sha256.Sum256(fmt.Append(nil, chosen, rootFiles, generatedFiles))
	dir, err := cached(fmt.Sprintf("root-%x", key[:6]), func(dir string) error {
		tree := filepath.Join(dir, "tree")
		if err := fillRoot(ctx, tree, slices.Sorted(maps.Keys(chosen))); err != nil {
			return err
		}
		if err := makeDisk(ctx, filepath.Join(dir, "disk"), tree, 16); err != nil {
			return err
		}
		return os.RemoveAll(tree)
	})
	return rootDisk{filepath.Join(dir, "disk"), missing}, err
}

func fillRoot(ctx context.Context, tree string, packages []string) error {
	listing, err := tool(ctx, "", "dpkg-query", append([]string{"-L"}, packages...)...)
	if err != nil {
		return err
	}
	for _, file := range hostFiles(listing) {
		// dpkg lists files that a slim image has deleted.
		if err := copyEntry(file, tree+file); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	if err := copyAlternatives(tree); err != nil {
		return err
	}
	if err := furnishRoot(tree); err != nil {
		return err
	}
	_, err = tool(ctx, "", "ldconfig", "-r", tree)
	return err
}

// furnishRoot adds what a guest needs besides its packages.
func furnishRoot(tree string) error {
	for name, text := range rootFiles {
		if err := writeFile(filepath.Join(tree, name), text, 0o644); err != nil {
			return err
		}
	}
	if err := os.Chmod(tree+"/etc/shadow", 0o600); err != nil {
		return err
	}
	for _, dir := range []string{job.Dir, "/dev", "/proc", "/sys", "/run", "/home/nobody", "/usr/local/bin", "/srv", "/opt", "/mnt"} {
		if err := os.MkdirAll(tree+dir, 0o755); err != nil {
			return err
		}
	}
	for link, target := range map[string]string{"/boot": job.KernelDir + "/boot", "/usr/lib/modules": job.KernelDir + "/lib/modules", "/var/run": "/run"} {
		if err := errors.Join(os.RemoveAll(tree+link), os.Symlink(target, tree+link)); err != nil {
			return err
		}
	}
	return nil
}

// hostFiles returns the paths to copy, given the output of dpkg-query -L. Each
// directory comes before its content, and symlinks in parent directories are
// resolved.
func hostFiles(listing string) []string {
	var files []string
	for _, pattern := range generatedFiles {
		matches, _ := filepath.Glob(pattern)
		files = append(files, matches...)
	}
	for file := range strings.SplitSeq(listing, "\n") {
		if !strings.HasPrefix(file, "/") || slices.ContainsFunc(unwantedDirs, func(dir string) bool { return strings.HasPrefix(file, dir) }) {
			continue
		}
		dir, err := filepath.EvalSymlinks(filepath.Dir(file))
		if err != nil {
			continue
		}
		files = append(files, filepath.Join(dir, filepath.Base(file)))
		// Compiling Python's library at each start is slow under emulation.
		if module, ok := strings.CutSuffix(filepath.Base(file), ".py"); ok {
			compiled, _ := filepath.Glob(filepath.Join(dir, "__pycache__", module+".*.pyc"))
			files = append(files, compiled...)
		}
	}
	slices.Sort(files)
	return slices.Compact(files)
}

// copyAlternatives copies the symlinks of Debian's alternatives system, such as awk
// and cc, whose targets are in the tree.
func copyAlternatives(tree string) error {
	links, _ := filepath.Glob("/usr/bin/*")
	for _, link := range links {
		alternative, _ := os.Readlink(link)
		if !strings.HasPrefix(alternative, "/etc/alternatives/") {
			continue
		}
		target, err := filepath.EvalSymlinks(alternative)
		if err != nil {
			continue
		}
		if _, err := os.Lstat(tree + target); err != nil {
			continue
		}
		if err := errors.Join(copyEntry(link, tree+link), copyEntry(alternative, tree+alternative)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// copyEntry copies a file, a symlink, or a directory without its content.
func copyEntry(from, to string) error {
	info, err := os.Lstat(from)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	switch mode := info.Mode(); {
	case mode.IsDir():
		return errors.Join(os.MkdirAll(to, 0o755), os.Chmod(to, mode|0o700))
	case mode&fs.ModeSymlink != 0:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(target, to)
	case !mode.IsRegular():
		return nil
	}
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(dst, src)
	return errors.Join(err, dst.Close(), os.Chmod(to, info.Mode()), os.Chtimes(to, info.ModTime(), info.ModTime()))
}

func writeFile(path, text string, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(text), mode)
}
