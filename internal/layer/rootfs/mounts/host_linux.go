package mounts

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/layer/rootfs/lower"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/kernel"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// Host holds what all the sandboxes of one policy share.
type Host struct {
	Map      ids.Map
	UID, GID uint32       // the command's, inside
	Image    string       // the root's top lower directory, or empty
	Lower    *lower.Stack // all of them
	TempSize int64        // of the scratch; 0 for the default
	// Privileged says that commands have, or can take, the host ids of root or of a system
	// account. The mounts then have to withhold what those ids would open.
	Privileged bool
	// SetID lets the set-id bits and file capabilities in an image take effect.
	SetID bool
	// Hardware and Network are as view.Policy's Hardware and ShowsNetwork return them.
	Hardware []string
	Network  bool

	mu     sync.Mutex
	idmaps map[owner]*os.File
}

// ErrNoIDMap marks a path that a root caller cannot give to its commands by an idmapped mount.
var ErrNoIDMap = errors.New("no idmapped mount")

// owner is the key of a cached id map: the host user and group whose files the mount
// gives to the command. An image's mount instead keeps each file's own owner.
type owner struct {
	uid, gid uint32
	image    bool
}

// OpenTree returns a detached copy of the mount tree at a node's source, for a root
// caller. Its commands run under ids that own nothing on the host, so the copy is an
// idmapped mount: the source owner's files appear as the command's, and the files that
// the command creates belong to that owner. See mount_setattr(2).
func (h *Host) OpenTree(ctx context.Context, n *view.Node) (*os.File, error) {
	if n.Kind == view.Overlay && !n.Optional && !IDMappedLayers() {
		return nil, &spec.UnsupportedError{
			Layer:  spec.Namespaces,
			Cause:  fmt.Errorf("%w of %s can be an overlay's layer on this kernel", ErrNoIDMap, n.Source),
			Remedy: "use Linux 5.19 or later, or run as an ordinary user",
		}
	}
	at, err := unix.Openat2(unix.AT_FDCWD, n.Source, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: n.Source, Err: err}
	}
	defer unix.Close(at)
	fd, err := unix.OpenTree(at, "", cloneTree)
	if errors.Is(err, unix.EPERM) {
		return nil, &spec.UnsupportedError{
			Layer:  spec.Namespaces,
			Cause:  fmt.Errorf("%w of %s, which root may not mount: %w", ErrNoIDMap, n.Source, err),
			Remedy: fmt.Sprintf("run as an ordinary user, or pass %s", spec.Without(spec.Namespaces)),
		}
	} else if err != nil {
		return nil, &fs.PathError{Op: "copy the mount of", Path: n.Source, Err: err}
	}
	tree := os.NewFile(uintptr(fd), n.Source)
	if err := h.setFlags(ctx, fd, n); err != nil {
		_ = tree.Close()
		return nil, err
	}
	return tree, nil
}

func (h *Host) setFlags(ctx context.Context, tree int, n *view.Node) error {
	// This copy is made in the host's mount namespace, so mounts would propagate between
	// it and the original until it is made private.
	const whole = unix.AT_EMPTY_PATH | unix.AT_RECURSIVE
	attr := unix.MountAttr{Attr_set: flagsOf(n), Propagation: unix.MS_PRIVATE}
	if n.Kind != view.System && !n.Public {
		userns, err := h.idmap(ctx, n)
		if err != nil {
			return err
		}
		mapped := attr
		mapped.Attr_set, mapped.Userns_fd = attr.Attr_set|unix.MOUNT_ATTR_IDMAP, uint64(userns.Fd())
		err = unix.MountSetattr(tree, "", whole, &mapped)
		if err == nil {
			return nil
		}
		// Without an id map, a command has only the permissions for "others". That is
		// enough for devices, and for reading what is public.
		if (n.Writable || n.FromImage || n.Mode&0o004 == 0) && !n.Optional && !IsDevice(n.Source) {
			return &spec.UnsupportedError{
				Layer: spec.Namespaces,
				Cause: fmt.Errorf("%w of %s, whose file system does not offer them: %w", ErrNoIDMap, n.Source, err),
				Remedy: fmt.Sprintf("keep that directory on ext4, XFS or Btrfs, run as an ordinary user, or pass %s",
					spec.Without(spec.Namespaces)),
			}
		}
	}
	if err := unix.MountSetattr(tree, "", whole, &attr); err != nil {
		return &fs.PathError{Op: "set the mount flags of", Path: n.Source, Err: err}
	}
	return nil
}

// IDMappedLayers reports whether an overlay's layer can be an idmapped mount.
var IDMappedLayers = func() bool { return kernel.Running().AtLeast(5, 19) }

// IsDevice reports whether a host path is a device, or a directory of devices.
func IsDevice(p string) bool { return pathname.Within(p, "/dev") && !pathname.Within(p, "/dev/shm") }

// idmap returns the user namespace that defines the id map for a node's mount.
func (h *Host) idmap(ctx context.Context, n *view.Node) (*os.File, error) {
	key, m := owner{image: true}, h.Map
	if !n.FromImage {
		key, m = owner{uid: n.UID, gid: n.GID}, h.Map.Owning(n.UID, n.GID, h.UID, h.GID)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if userns := h.idmaps[key]; userns != nil {
		return userns, nil
	}
	userns, err := client.UserNamespace(ctx, m)
	if err != nil {
		return nil, err
	}
	if h.idmaps == nil {
		h.idmaps = map[owner]*os.File{}
	}
	h.idmaps[key] = userns
	return userns, nil
}

// Close frees the id maps.
func (h *Host) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, userns := range h.idmaps {
		_ = userns.Close()
	}
	h.idmaps = nil
}
