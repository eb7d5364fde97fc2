package dockerfile

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/sandbox/sandbox/internal/sys/ids"
)

// destination writes files over an image, as the tar stream of a new layer. It resolves
// each path in the image and in what it has written, so that no name in the stream leads
// through a symlink.
type destination struct {
	base    statter
	out     *tar.Writer
	owner   ids.Owner // of the directories that it has to make
	written map[string]placed
	buf     []byte

	// The last directory that makeDir was asked for, and its answer. A directory's
	// files come one after another.
	asked, resolved string
}

// placed is what resolving a path needs to know of a file in the new layer.
type placed struct {
	kind   byte
	target string // of a symlink
	fresh  bool   // the image has nothing beneath this name
}

func newDestination(base statter, w io.Writer, owner ids.Owner) *destination {
	return &destination{base: base, out: tar.NewWriter(w), owner: owner, written: map[string]placed{}, buf: make([]byte, 128<<10)}
}

func (d *destination) stat(name string) (*file, error) {
	if p, ok := d.written[name]; ok {
		return &file{Header: tar.Header{Typeflag: p.kind, Linkname: p.target}}, nil
	}
	if d.written[path.Dir(name)].fresh {
		return nil, fs.ErrNotExist
	}
	return d.base.stat(name)
}

// makeDir is mkdir -p, and returns the directory's name without symlinks.
func (d *destination) makeDir(name string) (string, error) {
	if name == d.asked {
		return d.resolved, nil
	}
	real, f, err := resolve(d, name)
	switch {
	case err != nil:
		return "", err
	case f == nil:
		if _, err := d.makeDir(path.Dir(real)); err != nil {
			return "", err
		}
		h := tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, Uid: int(d.owner.UID), Gid: int(d.owner.GID), ModTime: time.Now()}
		if err := d.write(real, h, nil, true); err != nil {
			return "", err
		}
	case !f.isDir():
		return "", fmt.Errorf("%q is in the image, and is not a directory", real)
	}
	d.asked, d.resolved = name, real
	return real, nil
}

// put writes a file, after any parent that is missing. A directory is merged with the one
// that is there, even through a symlink. The Linkname of a hard link is its path in the image.
func (d *destination) put(name string, h tar.Header, content io.Reader) error {
	if name == "/" && h.Typeflag == tar.TypeDir {
		return nil
	}
	name, old, err := d.locate(name)
	if err != nil {
		return err
	}
	isDir := h.Typeflag == tar.TypeDir
	switch {
	case old != nil && old.Typeflag == tar.TypeSymlink && isDir:
		_, err := d.makeDir(name)
		return err
	case old.isDir() && !isDir:
		return fmt.Errorf("%q is a directory in the image, which a file cannot replace", name)
	case old != nil && !old.isDir() && isDir:
		return fmt.Errorf("%q is a file in the image, which a directory cannot replace", name)
	case h.Typeflag == tar.TypeLink:
		target, _, err := d.locate(h.Linkname)
		if err != nil || target == name {
			return err
		}
		if p, ok := d.written[target]; !ok || p.kind == tar.TypeDir {
			return fmt.Errorf("%q is a hard link to %q, which is no earlier file of this step", name, target)
		}
		h.Linkname = target[1:]
	}
	return d.write(name, h, content, !old.isDir() || d.written[name].fresh)
}

// locate makes a path's directory, and returns the path without symlinks and the file that is there, if any.
func (d *destination) locate(name string) (string, *file, error) {
	dir, err := d.makeDir(path.Dir(name))
	if err != nil {
		return "", nil, err
	}
	name = path.Join(dir, path.Base(name))
	f, err := d.stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return name, nil, nil
	}
	return name, f, err
}

func (d *destination) write(name string, h tar.Header, content io.Reader, fresh bool) error {
	if len(d.written) >= maxEntries {
		return fmt.Errorf("the step is over the limit of %d files", maxEntries)
	}
	if strings.HasPrefix(path.Base(name), ".wh.") {
		return fmt.Errorf("%q cannot be copied: in a layer, a name that starts with .wh. deletes a file", name)
	}
	p := placed{kind: h.Typeflag, fresh: fresh}
	switch h.Typeflag {
	case tar.TypeSymlink:
		p.target = h.Linkname
	case tar.TypeLink:
		p = d.written["/"+h.Linkname]
	}
	if d.asked != d.resolved {
		d.asked = "" // this file may replace a symlink on the way there
	}
	d.written[name] = p
	entry := tar.Header{
		Typeflag: h.Typeflag, Name: name[1:], Linkname: h.Linkname, Mode: h.Mode & 0o7777,
		Uid: h.Uid, Gid: h.Gid, ModTime: h.ModTime, PAXRecords: map[string]string{}, Format: tar.FormatPAX,
	}
	for key, value := range h.PAXRecords {
		if strings.HasPrefix(key, "SCHILY.xattr.") || strings.HasPrefix(key, "SCHILY.acl.") {
			entry.PAXRecords[key] = value
		}
	}
	if h.Typeflag == tar.TypeReg {
		entry.Size = h.Size
	}
	if err := d.out.WriteHeader(&entry); err != nil || entry.Size == 0 {
		return err
	}
	n, err := io.CopyBuffer(d.out, io.LimitReader(content, entry.Size), d.buf)
	if err == nil && n < entry.Size {
		err = fmt.Errorf("%q: %w", name, io.ErrUnexpectedEOF)
	}
	return err
}
