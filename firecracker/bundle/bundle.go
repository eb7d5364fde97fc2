// Package bundle builds the directory that a microVM boots from: a kernel, the
// guest program and a root disk. `sandbox vm build` does the same from a shell.
//
// # From a distribution's kernel
//
// Give [Build] the vmlinuz of a kernel package, which may be installed or only
// unpacked. Build finds the package's modules, and copies those that a guest needs.
//
//	err := bundle.Build(ctx, "./vm", bundle.Config{
//		Image:  img,
//		Kernel: "/boot/vmlinuz-6.12.0-1-cloud-amd64",
//		Guest:  "./sandbox-guest",
//	})
//
// # The guest program
//
// Build it without cgo:
//
//	CGO_ENABLED=0 go build github.com/sandbox/sandbox/cmd/sandbox-guest
//
// The bundle keeps working with later versions of this module. A setting that
// is newer than its guest program is an error, before any command runs.
//
// # Limits
//
// Building needs Linux, but neither root, KVM nor Firecracker. The root disk
// leaves out devices and named pipes, and stores each hard link as a copy. A
// kernel may be up to 2 GiB; one compressed by LZO or LZMA must be unpacked
// first.
package bundle

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandbox/sandbox/internal/backend/microvm/bundle"
	"github.com/sandbox/sandbox/internal/backend/microvm/erofs"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/internal/sys/state"
	"github.com/sandbox/sandbox/rootfs"
)

// Config says what goes into a bundle. Image, Kernel and Guest are required.
type Config struct {
	// Image becomes the root disk. Its Env, User and WorkingDir are kept.
	Image rootfs.Image
	// Kernel is a vmlinuz or vmlinux for x86-64, or an Image for arm64.
	Kernel string
	// Modules is the directory of the kernel's modules. The default is
	// lib/modules/RELEASE next to the directory that holds the kernel, or else under
	// /. A kernel with its drivers built in needs no modules.
	Modules string
	// Guest is a static build of cmd/sandbox-guest.
	Guest string
	// Progress, if set, is called with 0 bytes at the start of each step. During a
	// long step it is called again with the number of bytes done so far.
	Progress func(step string, bytes int64)
}

// Build writes a bundle to dir, which must be missing, empty or an earlier
// bundle. A failed build leaves dir as it was. Running VMs are not disturbed.
func Build(ctx context.Context, dir string, c Config) error {
	if err := build(ctx, dir, c); err != nil {
		return fmt.Errorf("build bundle %s: %w", dir, err)
	}
	return nil
}

func build(ctx context.Context, dir string, c Config) error {
	switch {
	case dir == "":
		return errors.New("no directory given")
	case c.Kernel == "":
		return errors.New("no kernel given")
	case c.Guest == "":
		return errors.New("no guest program given")
	case c.Progress == nil:
		c.Progress = func(string, int64) {}
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if real, err := filepath.EvalSymlinks(dir); err == nil {
		dir = real
	}
	if err := checkReplaceable(dir); err != nil {
		return err
	}
	lease, err := image.Image(c.Image).Acquire(ctx, "")
	if err != nil {
		return err
	}
	defer lease.Release()
	if slices.ContainsFunc(lease.Lower.Dirs, func(layer string) bool { return pathname.Within(dir, layer) }) {
		return errors.New("it lies inside the image")
	}
	parent, err := state.Open(filepath.Dir(dir))
	if err != nil {
		return err
	}
	work, err := parent.New()
	if err != nil {
		return err
	}
	defer func() { _ = state.Remove(work, ids.Map{}) }()

	b := &bundle.Bundle{Dir: filepath.Join(work, "new"), Manifest: bundle.Manifest{
		Format: bundle.Format, Protocol: proto.Version, Config: bundle.ConfigOf(lease), Files: map[string]bundle.File{},
	}}
	// Mode 0700, like an image's own directory: anyone who can read the disk can read
	// every file of the image, whatever that file's mode.
	if err := os.Mkdir(b.Dir, 0o700); err != nil {
		return err
	}
	if err := writeBoot(b, c); err != nil {
		return err
	}
	const step = "write the root disk"
	c.Progress(step, 0)
	err = erofs.Write(ctx, b.Path(bundle.Root), func(w io.Writer) error {
		return lease.Tar(ctx, &meter{w: w, report: func(n int64) { c.Progress(step, n) }})
	})
	if err != nil {
		return fmt.Errorf("%s: %w", step, err)
	}
	c.Progress("take the digests", 0)
	if err := writeManifest(ctx, b); err != nil {
		return err
	}
	return replace(dir, b.Dir, filepath.Join(work, "old"))
}

func checkReplaceable(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	ours := append(bundle.Files(), bundle.ManifestFile)
	hasManifest := slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == bundle.ManifestFile })
	for _, e := range entries {
		if !hasManifest || !slices.Contains(ours, e.Name()) {
			return fmt.Errorf("it holds %q, which is not part of a bundle; name a new or empty directory: %w", e.Name(), fs.ErrExist)
		}
	}
	return nil
}

func writeBoot(b *bundle.Bundle, c Config) error {
	c.Progress("unpack the kernel", 0)
	k, err := readKernel(c.Kernel)
	if err != nil {
		return err
	}
	b.Arch, b.Release = k.arch, k.release
	guest, err := readGuest(c.Guest, k.arch)
	if err != nil {
		return err
	}
	var modules []module
	dir, err := findModules(k, c.Kernel, c.Modules)
	if dir != "" {
		c.Progress("collect the modules", 0)
		modules, err = readModules(dir, k.release)
	}
	if err != nil {
		return err
	}
	archive, err := initramfs(guest, modules)
	if err != nil {
		return err
	}
	return errors.Join(write(b.Path(bundle.Kernel), k.image), write(b.Path(bundle.Initramfs), archive))
}

func writeManifest(ctx context.Context, b *bundle.Bundle) (err error) {
	for _, name := range bundle.Files() {
		b.Files[name], err = bundle.Digest(ctx, b.Path(name))
		if err != nil {
			return errors.Join(ctx.Err(), err)
		}
	}
	data, err := json.MarshalIndent(b.Manifest, "", "  ")
	if err != nil {
		return err
	}
	return write(b.Path(bundle.ManifestFile), append(data, '\n'))
}

// write makes a world-readable file whatever the umask, because each VM runs as a
// different user.
func write(path string, data []byte) error {
	if err := os.WriteFile(path, data, 0o644); err != nil {
		return err
	}
	return os.Chmod(path, 0o644)
}

// replace moves the directory with to dir, after moving any old dir to aside.
func replace(dir, with, aside string) error {
	if err := checkReplaceable(dir); err != nil {
		return err
	}
	if err := os.Rename(dir, aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Rename(with, dir); err != nil {
		_ = os.Rename(aside, dir)
		return err
	}
	return nil
}

// meter is a writer that reports the total number of bytes written so far.
type meter struct {
	w      io.Writer
	total  int64
	report func(int64)
}

func (m *meter) Write(p []byte) (int, error) {
	n, err := m.w.Write(p)
	m.total += int64(n)
	m.report(m.total)
	return n, err
}
