// Package bundle reads a bundle, the directory that holds what a microVM boots: a
// kernel, an initramfs with the guest program, and a read-only root disk. A
// manifest beside them records their sizes and digests, and the versions of the
// format and of the guest's protocol. `sandbox vm build` makes one.
//
// [Open] makes the checks that are cheap. [Bundle.Verify] reads whole files to
// compare their digests.
package bundle

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
)

// Format is the version of the manifest and of the directory's layout.
const Format = 1

// The files of a bundle.
const (
	ManifestFile = "bundle.json"
	Kernel       = "vmlinux"
	Initramfs    = "initramfs.cpio"
	Root         = "root.erofs"

	// ModulesDir is the directory in the initramfs whose kernel modules the guest
	// loads, in order of name.
	ModulesDir = "modules"

	maxManifest = 1 << 20
	remedy      = "make it with `sandbox vm build`"
)

// Files lists what a manifest must have digests of.
func Files() []string { return []string{Kernel, Initramfs, Root} }

// Manifest describes a bundle.
type Manifest struct {
	Format   int             `json:"format"`
	Protocol int             `json:"protocol"` // the builder's; the guest's greeting decides
	Arch     string          `json:"arch"`
	Release  string          `json:"kernel_release"`
	Config   image.Config    `json:"config"`
	Files    map[string]File `json:"files"`
}

// File is the expected size and digest of a bundle's file.
type File struct {
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// Bundle is a directory with a manifest that this program can use.
type Bundle struct {
	Dir string
	Manifest
}

// Path returns the path of one of the bundle's files.
func (b *Bundle) Path(name string) string { return filepath.Join(b.Dir, name) }

// Open reads the manifest, and checks everything that it can without reading the
// other files.
func Open(dir string) (*Bundle, error) {
	abs, err := filepath.Abs(dir)
	b := &Bundle{Dir: abs}
	if err == nil {
		err = b.read()
	}
	return b, b.wrapError(err)
}

// wrapError adds the bundle's path and the remedy to err, which may be nil.
func (b *Bundle) wrapError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("bundle %s: %w; %s", b.Dir, err, remedy)
}

func (b *Bundle) read() error {
	info, err := os.Stat(b.Path(ManifestFile))
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() || info.Size() > maxManifest {
		return errors.New(ManifestFile + " is not a manifest")
	}
	data, err := os.ReadFile(b.Path(ManifestFile))
	if err != nil {
		return err
	}
	// A later format may not fit these fields. Its number is then the more useful
	// error, so check that first.
	err = json.Unmarshal(data, &b.Manifest)
	switch {
	case b.Format > Format:
		return fmt.Errorf("it has format %d, and this program reads format %d", b.Format, Format)
	case err != nil:
		return fmt.Errorf("%s is corrupt: %w", ManifestFile, err)
	case b.Format != Format:
		return errors.New(ManifestFile + " is corrupt: it names no format")
	}
	if err := proto.CheckVersion(b.Protocol); err != nil {
		return err
	}
	if b.Arch != runtime.GOARCH {
		return fmt.Errorf("it is for %q, and this machine is %s", b.Arch, runtime.GOARCH)
	}
	for _, name := range Files() {
		want, listed := b.Files[name]
		switch info, err := os.Stat(b.Path(name)); {
		case err != nil:
			return err
		case !listed:
			return fmt.Errorf("%s is corrupt: it does not list %s", ManifestFile, name)
		case !info.Mode().IsRegular() || info.Size() != want.Size:
			return fmt.Errorf("%s is corrupt: it has %d bytes and should have %d", name, info.Size(), want.Size)
		case info.Mode()&0o004 == 0:
			return fmt.Errorf("%s must be readable by all, since each VM has a user of its own (its directory may be private): %w", name, fs.ErrPermission)
		}
	}
	return nil
}

// Verify reads the named files and compares their digests.
func (b *Bundle) Verify(ctx context.Context, names ...string) error {
	for _, name := range names {
		got, err := Digest(ctx, b.Path(name))
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err == nil && got != b.Files[name] {
			err = fmt.Errorf("%s is corrupt: its digest is not the manifest's", name)
		}
		if err != nil {
			return b.wrapError(err)
		}
	}
	return nil
}

// Digest describes the file at path.
func Digest(ctx context.Context, path string) (File, error) {
	f, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer f.Close()
	defer context.AfterFunc(ctx, func() { f.Close() })()
	sum := sha256.New()
	size, err := io.Copy(sum, f)
	return File{size, fmt.Sprintf("%x", sum.Sum(nil))}, err
}

// ConfigOf returns the configuration of an image that was leased for its own user.
func ConfigOf(l *image.Lease) image.Config {
	user := fmt.Sprintf("%d:%d", l.UID, l.GID)
	if len(l.Groups) > 0 {
		user = l.Name // "uid:gid" would drop the supplementary groups
	}
	c := l.Config
	c.User, c.WorkingDir, c.Platform = user, l.WorkingDir, ""
	return c
}
