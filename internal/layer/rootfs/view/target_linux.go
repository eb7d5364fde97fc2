package view

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// This file finds the mount points of WithMount, so that New refuses one that cannot work.

// findTarget returns the path at which a mount can go, or says why there is none.
func (b *builder) findTarget(mount *Node) (string, error) {
	at := b.followTarget(mount.Path)
	over := b.nodes.grantOver(at)
	switch {
	case isOwn(at) || at == "/":
		return "", fmt.Errorf("nothing can be mounted at %s: the sandbox has its own", mount.Path)
	case over == nil || over.Kind == Dir:
		return at, b.checkInImage(mount, at, false)
	case over.Path == at && !b.isBase(over) && !over.Optional && (over.Shows() || over.Size > 0):
		return "", spec.Conflict(fmt.Sprintf("the target %s is already the workspace, a grant or another mount", mount.Path))
	case over.Kind == Symlink && over.Path != at:
		return "", fmt.Errorf("the target %s leads through the symlink %s; name the path that it leads to", mount.Path, over.Path)
	case over.Kind == Symlink || over.Kind == System && b.ForGuest:
		return at, nil
	case over.Path != at && !over.Mode.IsDir():
		return "", errBeneathFile(mount)
	case over.FromImage:
		return at, b.checkInImage(mount, at, true)
	case over.Shows():
		return at, b.checkOnHost(mount, over.Source+at[len(over.Path):])
	case over.Path == at && over.Mode.IsDir() != mount.Mode.IsDir():
		return "", errOtherKind(mount)
	}
	return at, nil
}

// followTarget resolves the symlinks of the system directories or the image, as from /bin to
// /usr/bin. It follows none in a grant.
func (b *builder) followTarget(target string) string {
	if b.Image == "" {
		if n := b.nodes.Cover(target); n != nil && b.isBase(n) && (n.Kind == System || n.Kind == Symlink) {
			f, _ := b.resolve(target)
			return f.path
		}
		return target
	}
	at := "/"
	for name := range strings.SplitSeq(target[1:], "/") {
		at = path.Join(at, name)
		if n := b.nodes.Cover(at); (n == nil || n.Kind == Dir || n.FromImage) && !pathname.Within(at, "/dev") {
			f, _ := b.resolveIn(b.Lower, at)
			at = f.path
		}
	}
	return at
}

// checkOnHost checks a mount point that lies in a directory of the host, where none is ever made.
func (b *builder) checkOnHost(mount *Node, host string) error {
	f, err := b.resolve(host)
	switch {
	case err != nil:
		return fmt.Errorf("the target %s lies in a directory of the host, so create %s first: %w", mount.Path, host, err)
	case f.path != path.Clean(host):
		return fmt.Errorf("the target %s leads through the symlink %s", mount.Path, f.links[0].Path)
	case f.info.IsDir() != mount.Mode.IsDir():
		return errOtherKind(mount)
	}
	return nil
}

// checkInImage checks a mount point among the image's files, if there is an image.
func (b *builder) checkInImage(mount *Node, at string, inWorkspace bool) error {
	if b.Image == "" || pathname.Within(at, "/dev") {
		return nil
	}
	f, err := b.resolveIn(b.Lower, at)
	switch {
	case errors.Is(err, unix.ENOTDIR):
		return errBeneathFile(mount)
	case err != nil && inWorkspace:
		return fmt.Errorf("the target %s lies in the workspace, so the image must have it", mount.Path)
	case err == nil && f.info.IsDir() != mount.Mode.IsDir():
		return errOtherKind(mount)
	}
	return nil
}

// checkBeneath checks that a mount's source has a mount point for each deeper grant.
func (b *builder) checkBeneath(mount *Node) error {
	if mount.Kind != Bind {
		return nil
	}
	for _, n := range b.nodes.Sorted() {
		rest, ok := pathname.Cut(n.Path, mount.Path)
		if !ok || rest == "" || n.Optional || !n.Shows() && n.Size == 0 || b.nodes.grantOver(path.Dir(n.Path)) != mount {
			continue
		}
		if err := b.checkOnHost(n, mount.Source+rest); err != nil {
			return fmt.Errorf("%s would cover %s: %w", mount.Path, n.Path, err)
		}
	}
	return nil
}

func errOtherKind(mount *Node) error {
	return fmt.Errorf("the target %s and its source must both be directories, or both be files", mount.Path)
}

func errBeneathFile(mount *Node) error {
	return fmt.Errorf("the target %s lies beneath a file", mount.Path)
}
