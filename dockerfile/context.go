package dockerfile

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/moby/patternmatcher/ignorefile"
)

// hostTree is the context's directory. Its files belong to root, as in Docker. os.Root keeps
// every call inside, even if a directory turns into a symlink during the build.
type hostTree struct{ root *os.Root }

func (t hostTree) stat(name string) (*file, error) {
	info, err := t.root.Lstat("." + name)
	if err != nil {
		return nil, err
	}
	f := &file{Header: tar.Header{Mode: unixMode(info.Mode()), ModTime: info.ModTime()}}
	switch info.Mode().Type() {
	case 0:
		f.Typeflag, f.Size = tar.TypeReg, info.Size()
	case fs.ModeDir:
		f.Typeflag = tar.TypeDir
	case fs.ModeNamedPipe:
		f.Typeflag = tar.TypeFifo
	case fs.ModeSymlink:
		f.Typeflag = tar.TypeSymlink
		f.Linkname, err = t.root.Readlink("." + name)
	default:
		return nil, fs.ErrNotExist // an image holds no sockets or devices
	}
	return f, err
}

func (t hostTree) list(name string) ([]string, error) {
	dir, err := t.root.OpenFile("."+name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}

// open does not wait for a writer if the file is a FIFO.
func (t hostTree) open(name string) (io.ReadCloser, error) {
	f, err := t.root.OpenFile("."+name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, fmt.Errorf("%q is not a regular file", name[1:])
	}
	return f, nil
}

// readRecipe parses the Dockerfile: the one that the caller names, or else the context's.
func (t hostTree) readRecipe(named string) (*recipe, error) {
	if named != "" {
		f, err := os.Open(named)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		return parse(named, f)
	}
	for _, name := range []string{"Dockerfile", "dockerfile", "Containerfile"} {
		f, err := t.open("/" + name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		defer f.Close()
		return parse(filepath.Join(t.root.Name(), name), f)
	}
	return nil, fmt.Errorf("%s has no Dockerfile: %w", t.root.Name(), fs.ErrNotExist)
}

// withoutIgnored returns the tree less what its .dockerignore lists. A file beside the
// Dockerfile, named NAME.dockerignore, takes that one's place.
func (t hostTree) withoutIgnored(r *recipe, named bool) (tree, error) {
	var f io.ReadCloser
	var err error
	name := r.name + ".dockerignore"
	if named {
		f, err = os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	} else {
		f, err = t.open("/" + filepath.Base(name))
	}
	if errors.Is(err, fs.ErrNotExist) {
		name = filepath.Join(t.root.Name(), ".dockerignore")
		f, err = t.open("/.dockerignore")
	}
	if errors.Is(err, fs.ErrNotExist) {
		return t, nil
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := readText(f)
	if err != nil {
		return nil, &Error{File: name, Err: err}
	}
	patterns, err := ignorefile.ReadAll(bytes.NewReader(text))
	if err != nil {
		return nil, &Error{File: name, Err: err}
	}
	visible, err := exclude(t, "/", patterns)
	if err != nil {
		return nil, &Error{File: name, Err: err}
	}
	return visible, nil
}
