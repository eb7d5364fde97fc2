package image

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
)

const (
	formatVersion = 2

	manifestName = "sandbox-image.json"
	treeName     = "rootfs"
	layersName   = "layers"
	ownersName   = "owners"   // in version 1
	variantsName = "variants" // in version 1

	// While a directory is filled in place, its manifest is a symlink to this.
	unfinishedMarker = "unfinished save"

	maxManifest = 32 << 20
	maxAccounts = 2 << 20 // of passwd, and of group
)

type manifest struct {
	Version int    `json:"version"`
	Digest  string `json:"digest"`
	Config  Config `json:"config"`
	// Copies of the tree's /etc/passwd and /etc/group, whose modes may keep the caller
	// from reading the originals.
	Passwd string `json:"passwd"`
	Group  string `json:"group"`
	totals        // of all layers together

	Layers []layerInfo `json:"layers,omitempty"` // bottom first
	// InStore says that the layers are those of the store that holds this directory.
	InStore bool `json:"in_store,omitempty"`
	// Built says that a build made the image, so no registry has it.
	Built bool `json:"built,omitempty"`

	// These are of version 1, which has one tree and no layers.
	IDs         layout `json:"ids,omitzero"`
	OwnersBytes int64  `json:"owners_bytes,omitempty"` // the size of the owners file
}

type totals struct {
	Bytes   int64 `json:"bytes,omitempty"`
	Entries int   `json:"entries,omitempty"`
}

// layout says how a tree's owners are stored. Maps with equal layouts can share
// a tree.
type layout struct {
	Kind ids.Kind `json:"kind"`
	// For Subordinate and Borrowed, the ranges as in /proc/PID/uid_map.
	UIDs string `json:"uids,omitempty"`
	GIDs string `json:"gids,omitempty"`
}

func layoutOf(m ids.Map) layout {
	if m.Kind == ids.Subordinate || m.Kind == ids.Borrowed {
		return layout{m.Kind, m.UIDs.String(), m.GIDs.String()}
	}
	return layout{Kind: m.Kind}
}

// readManifest returns an error that matches fs.ErrNotExist for a plain directory.
func readManifest(dir string) (*manifest, error) {
	data, err := readBounded(filepath.Join(dir, manifestName), maxManifest)
	if errors.Is(err, unix.ELOOP) && unfinished(dir) {
		return nil, errors.New("the save that wrote it was interrupted; save to it again")
	} else if err != nil {
		return nil, err
	}
	var head struct{ Version int }
	if err := json.Unmarshal(data, &head); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", manifestName, err)
	}
	if head.Version < 1 || head.Version > formatVersion {
		return nil, fmt.Errorf("%s has format version %d, and this release reads versions 1 to %d", manifestName, head.Version, formatVersion)
	}
	var m manifest
	if err := json.Unmarshal(data, &m); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", manifestName, err)
	}
	if len(m.Layers) > MaxLayers || m.Version > 1 && len(m.Layers) == 0 {
		return nil, fmt.Errorf("%s is damaged: it lists %d layers", manifestName, len(m.Layers))
	}
	return &m, nil
}

func readJSON[T layerInfo | treeInfo](name string) (value T, err error) {
	data, err := readBounded(name, 1<<20)
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	return value, err
}

func writeJSON[T manifest | layerInfo | treeInfo](name string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(name, append(data, '\n'), 0o600)
}

func unfinished(dir string) bool {
	marker, _ := os.Readlink(filepath.Join(dir, manifestName))
	return marker == unfinishedMarker
}

func readBounded(path string, limit int64) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readAll(f, limit)
}

func readAll(f *os.File, limit int64) ([]byte, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > limit {
		return nil, fmt.Errorf("%s is not a regular file of at most %d bytes", f.Name(), limit)
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(f, data)
	return data, err
}

// readAccounts returns a plain directory's passwd and group files, empty where missing.
func readAccounts(root int) (passwd, group string, err error) {
	return eachAccountFile(func(name string) (*os.File, error) {
		how := unix.OpenHow{Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT}
		fd, err := unix.Openat2(root, name, &how)
		for errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
			fd, err = unix.Openat2(root, name, &how)
		}
		if err != nil {
			return nil, err
		}
		return os.NewFile(uintptr(fd), "the image's "+name), nil
	})
}

func eachAccountFile(open func(name string) (*os.File, error)) (passwd, group string, err error) {
	read := func(name string) (string, error) {
		f, err := open(name)
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
			return "", nil
		}
		if err != nil {
			return "", fmt.Errorf("open the image's %s: %w", name, err)
		}
		defer f.Close()
		data, err := readAll(f, maxAccounts)
		return string(data), err
	}
	passwd, err = read("/etc/passwd")
	if err == nil {
		group, err = read("/etc/group")
	}
	return passwd, group, err
}

type ownerIDs struct{ uid, gid uint32 }

// readOwners reads the owners file of version 1. Each record is "UID GID PATH" and a NUL.
func readOwners(path string) (map[string]ownerIDs, error) {
	data, err := readBounded(path, 1<<30)
	if err != nil {
		return nil, err
	}
	return parseOwners(string(data))
}

func parseOwners(data string) (map[string]ownerIDs, error) {
	owners := map[string]ownerIDs{}
	for data != "" {
		record, rest, whole := strings.Cut(data, "\x00")
		f := append(strings.SplitN(record, " ", 3), "", "")
		uid, okUID := parseID(f[0])
		gid, okGID := parseID(f[1])
		if !whole || !okUID || !okGID || f[2] == "" {
			return nil, errors.New("the image's owners file is damaged")
		}
		owners[f[2]], data = ownerIDs{uid, gid}, rest
	}
	return owners, nil
}
