package dockerfile

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// source is one file or directory that a COPY or ADD names.
type source struct {
	tree tree
	path string // in tree, without symlinks
	file *file
	// name is what a file is called in a destination directory. With --parents, it is the
	// whole path that a file or a directory keeps.
	name   string
	unpack bool // if it is an archive
}

// match returns the sources that a path or a wildcard names in a tree. As in BuildKit, a wildcard
// may match nothing, and a symlink stands for its target.
func match(ctx context.Context, t tree, where, pattern string, parents bool) ([]source, error) {
	clean := path.Join("/", pattern)
	names, err := glob(ctx, t, "/", strings.Split(clean[1:], "/"), parents)
	wild := hasWildcard(clean)
	if wild && len(names) == 0 { // a name such as [id].tsx may be meant as it is
		if _, f, _ := resolve(t, clean); f != nil {
			names, err = []string{clean}, nil
		}
	}
	if err != nil {
		return nil, err
	}
	dropped := 0 // the number of directories before --parents' "/./"
	if before, _, found := strings.Cut(pattern, "/./"); found {
		dropped = strings.Count(strings.TrimSuffix(path.Join("/", before), "/"), "/")
	}
	var sources []source
	for _, name := range names {
		real, f, err := resolve(t, name)
		switch {
		case f != nil:
		case wild && (err == nil || errors.Is(err, syscall.ENOTDIR)):
			continue
		case err != nil:
			return nil, err
		default:
			return nil, missing(t, where, pattern, real)
		}
		kept := path.Base(name)
		if parents {
			parts := strings.Split(name[1:], "/")
			kept = path.Join(parts[min(dropped, len(parts)):]...)
		}
		sources = append(sources, source{tree: t, path: real, file: f, name: kept})
	}
	return sources, nil
}

// single returns the source at a path that is not a pattern.
func single(t tree, where, name string) (source, error) {
	real, f, err := resolve(t, path.Join("/", name))
	if err == nil && f == nil {
		err = missing(t, where, name, real)
	}
	return source{tree: t, path: real, file: f}, err
}

// missing explains why a pattern names nothing. real is where it leads.
func missing(t tree, where, pattern, real string) error {
	why := ""
	switch _, err := t.stat(real); {
	case errors.Is(err, errExcluded):
		why = ", because .dockerignore excludes it"
	case real != path.Join("/", pattern):
		why = ", which no symlink can lead out of"
	case strings.HasPrefix(path.Clean(pattern)+"/", "../"):
		why = `, which ".." cannot lead out of`
	}
	return &missingError{fmt.Sprintf("%q is not in %s%s", pattern, where, why)}
}

type missingError struct{ text string }

func (e *missingError) Error() string { return e.text }
func (e *missingError) Unwrap() error { return fs.ErrNotExist }

func documentSource(document instructions.SourceContent) source {
	h := tar.Header{Typeflag: tar.TypeReg, Mode: 0o644, Size: int64(len(document.Data)), ModTime: time.Now()}
	return loneSource(document.Path, h, strings.NewReader(document.Data))
}

func loneSource(name string, h tar.Header, content io.ReaderAt) source {
	t := &loneFile{file{h}, content}
	return source{tree: t, path: "/file", file: &t.file, name: name}
}

// visitor takes a file of a source. Name is relative to the source, so it is empty for the
// source itself. The Linkname of a hard link is an earlier Name.
type visitor func(h tar.Header, content io.Reader) error

// each visits the source, and then all beneath it. It also writes to sum all that identifies
// those files, which leaves out their times.
func (s source) each(ctx context.Context, sum io.Writer, visit visitor) error {
	linked := map[[2]uint64]string{}
	buf := make([]byte, 32<<10)
	one := func(name string, f *file) error {
		h := f.Header
		h.Name = beneath(s.path, name)
		var content io.Reader = strings.NewReader("")
		if h.Typeflag == tar.TypeReg {
			r, err := s.tree.open(name)
			if err != nil {
				return err
			}
			defer r.Close()
			inode, shared := inodeOf(r)
			if first, seen := linked[inode]; seen {
				h.Typeflag, h.Linkname, h.Size = tar.TypeLink, first, 0
			} else if shared {
				linked[inode] = h.Name
			}
			content = io.TeeReader(io.LimitReader(image.Cancellable(ctx, r), h.Size), sum)
		}
		fmt.Fprintf(sum, "%q %c %o %d %q\n", h.Name, h.Typeflag, h.Mode, h.Size, h.Linkname)
		if err := visit(h, content); err != nil {
			return err
		}
		_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, content, buf) // the rest, for sum
		return err
	}
	fmt.Fprintf(sum, "source %q\n", s.name)
	if err := one(s.path, s.file); err != nil || !s.file.isDir() {
		return err
	}
	return walk(ctx, s.tree, s.path, one)
}

// digest identifies the files of some sources.
func digest(ctx context.Context, sources []source) (string, error) {
	sum := sha256.New()
	for _, src := range sources {
		if err := src.each(ctx, sum, func(tar.Header, io.Reader) error { return nil }); err != nil {
			return "", err
		}
	}
	return string(sum.Sum(nil)), nil
}

// visitAll visits each source with a visitor of its own. If want is set, they must still have that
// digest, or the cache would hold a step under the key of other files.
func visitAll(ctx context.Context, sources []source, want string, visitorFor func(source) (visitor, error)) error {
	sum := sha256.New()
	into := io.Discard
	if want != "" {
		into = sum
	}
	for _, src := range sources {
		visit, err := visitorFor(src)
		if err == nil {
			err = src.each(ctx, into, visit)
		}
		if err != nil {
			return err
		}
	}
	if want != "" && want != string(sum.Sum(nil)) {
		return errors.New("the files changed while they were being copied")
	}
	return nil
}

// inodeOf identifies an open file, if it has several names.
func inodeOf(r io.Reader) (inode [2]uint64, shared bool) {
	if f, ok := r.(*os.File); ok {
		if info, err := f.Stat(); err == nil && owner.SharedInode(info) != 0 {
			return [2]uint64{owner.Device(info), owner.SharedInode(info)}, true
		}
	}
	return inode, false
}
