package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/flock"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// unlimited is for copying a tree that is already on disk, and so has already passed the
// limits of whoever put it there.
func unlimited() Limits { return Limits{math.MaxInt64, math.MaxInt} }

// Acquire makes the image ready for user, in Docker's USER[:GROUP] form; ""
// means the image's own. It costs a few system calls, unless the tree must
// first be copied with other owners.
func (im Image) Acquire(ctx context.Context, user string) (*Lease, error) {
	return im.AcquireAs(ctx, user, nil)
}

// AcquireAs is Acquire for a root caller who has no idmapped mounts, unless borrowed is nil.
// The user then has those ids on the host.
func (im Image) AcquireAs(ctx context.Context, user string, borrowed *ids.Owner) (*Lease, error) {
	if im.path == "" {
		return nil, ErrZero
	}
	l := &Lease{borrowed: borrowed}
	if err := l.acquire(ctx, im, user); err != nil {
		l.Release()
		return nil, fmt.Errorf("image %s: %w", im.path, err)
	}
	// A group that the map lacks would make setgroups fail.
	l.Groups = slices.DeleteFunc(l.Groups, func(gid uint32) bool {
		_, mapped := l.Map.GIDs.ToHost(gid)
		return !mapped || l.Map.Kind == ids.Single
	})
	return l, nil
}

func (l *Lease) acquire(ctx context.Context, im Image, user string) error {
	held, err := flock.WaitPath(ctx, im.path, unix.O_DIRECTORY, flock.Shared)
	if errors.Is(err, fs.ErrNotExist) && im.refill != nil {
		err = (*im.refill)(ctx)
		if err == nil {
			held, err = flock.WaitPath(ctx, im.path, unix.O_DIRECTORY, flock.Shared)
		}
	}
	if errors.Is(err, unix.ENOTDIR) {
		return errors.New("not a directory; oci.Open takes archives")
	} else if err != nil {
		return err
	}
	l.cleanup = append(l.cleanup, held.Release)
	dir, err := filepath.EvalSymlinks(im.path)
	if err != nil {
		return err
	}
	m, err := readManifest(dir)
	if errors.Is(err, fs.ErrNotExist) && im.refill == nil {
		return l.acquirePlain(ctx, dir, held, user)
	} else if err != nil {
		return err
	}
	if im.refill != nil {
		touch(dir)
	}
	l.User, err = lookupUser(cmp.Or(user, m.Config.User), m.Passwd, m.Group)
	if err != nil {
		return err
	}
	l.Digest, l.Config, l.Env = m.Digest, m.Config, slices.Clone(m.Config.Env)
	if m.Config.WorkingDir != "" {
		l.WorkingDir = path.Join("/", m.Config.WorkingDir)
	}
	l.Map = ids.For(l.UID, l.GID, true)
	l.source = tree{filepath.Join(dir, treeName), filepath.Join(dir, ownersName), l.Map}
	if l.borrowed != nil {
		l.Map = l.usableMap()
	}
	if ownedByCaller(held) {
		l.Dir = suitableTree(dir, m, l.Map)
		if l.Dir == "" {
			// usableMap has to try the map out, which is too slow for the common case above.
			l.Map = l.usableMap()
			l.Dir = suitableTree(dir, m, l.Map)
		}
		if l.Dir != "" {
			return nil
		}
		variants := filepath.Join(dir, variantsName)
		err := os.MkdirAll(variants, 0o700)
		if err == nil && isRealDir(variants) && unix.Access(variants, unix.W_OK) == nil {
			return l.addVariant(ctx, dir)
		}
	}
	return l.copyPrivately(ctx)
}

func (l *Lease) usableMap() ids.Map {
	if l.borrowed != nil {
		return ids.BorrowMany(l.UID, l.GID, *l.borrowed)
	}
	return mapFor(l.User)
}

func ownedByCaller(dir *flock.Lock) bool { return int(dir.Stat.Uid) == os.Geteuid() }

// suitableTree returns the tree of the image at dir, or of one of its variants, whose
// owners on disk match idMap. It returns "" if there is none.
func suitableTree(dir string, m *manifest, idMap ids.Map) string {
	suits := func(tree string) bool {
		// If another user copied the image, the manifest no longer describes its owners.
		// The owner of the top directory shows that.
		var st unix.Stat_t
		return isRealDir(tree) && unix.Lstat(tree, &st) == nil && (ownerIDs{st.Uid, st.Gid}) == onDisk(idMap, ownerIDs{})
	}
	if tree := filepath.Join(dir, treeName); m.IDs == layoutOf(idMap) && suits(tree) {
		return tree
	}
	if tree := filepath.Join(variantDir(dir, idMap), treeName); suits(tree) {
		return tree
	}
	return ""
}

// isRealDir reports whether dir is a directory with no symlink in its path. A saved
// image may lie where commands can write.
func isRealDir(dir string) bool {
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err == nil {
		unix.Close(fd)
	}
	return err == nil
}

func variantDir(dir string, m ids.Map) string {
	sum := sha256.Sum256(fmt.Append(nil, layoutOf(m), os.Geteuid(), os.Getegid()))
	return filepath.Join(dir, variantsName, fmt.Sprintf("%s-%x", m.Kind, sum[:8]))
}

func (l *Lease) addVariant(ctx context.Context, dir string) error {
	dest := variantDir(dir, l.Map)
	l.Dir = filepath.Join(dest, treeName)
	variants, err := flock.WaitPath(ctx, filepath.Dir(dest), unix.O_DIRECTORY, flock.Exclusive)
	if err != nil {
		return err
	}
	defer variants.Release()
	if isRealDir(l.Dir) {
		return nil // another process made it during the wait
	}
	state.Sweep(filepath.Dir(dest))
	b, err := l.copyTo(ctx, filepath.Dir(dest))
	if err != nil {
		return err
	}
	defer b.Close()
	return b.publish(ctx, dest)
}

// copyPrivately makes a temporary copy that lasts as long as the lease. It is for a tree
// that the caller can neither use as it is nor store a variant in.
func (l *Lease) copyPrivately(ctx context.Context) error {
	l.Map = l.usableMap()
	b, err := l.copyTo(ctx, "")
	if err != nil {
		return err
	}
	b.root = nil
	l.Dir, l.cleanup = filepath.Join(b.dir(), treeName), append(l.cleanup, b.Close)
	return nil
}

func (l *Lease) copyTo(ctx context.Context, base string) (*Builder, error) {
	b, err := NewBuilder(base, unlimited())
	if err != nil {
		return nil, err
	}
	err = b.copyTree(ctx, l.source)
	if err == nil {
		err = b.finish(ctx, l.Digest, l.Config, l.Map)
	}
	if err != nil {
		b.Close()
		return nil, fmt.Errorf("copy it with this user's ids: %w", err)
	}
	return b, nil
}

func (l *Lease) acquirePlain(ctx context.Context, dir string, held *flock.Lock, user string) error {
	if dir == "/" {
		return fmt.Errorf("the host's root cannot be an image; leave out %s to use the host's programs", spec.WithOverlay)
	}
	passwd, group, err := readAccounts(held.FD)
	if err != nil {
		return err
	}
	l.User, err = lookupUser(user, passwd, group)
	if err != nil {
		return err
	}
	l.source = plainTree(dir)
	if !ownedByCaller(held) && !ids.Root() || l.borrowed != nil {
		return l.copyPrivately(ctx)
	}
	l.Dir, l.Map = dir, mapFor(l.User)
	return nil
}

// plainTree describes a plain root directory, in which the caller's own files count as
// root's.
func plainTree(dir string) tree { return tree{dir: dir, m: ids.For(0, 0, true)} }

// touch records that the image was used, for Prune. It writes at most once a minute, to
// keep disk writes out of the start of most sandboxes.
func touch(dir string) {
	name := filepath.Join(dir, manifestName)
	if info, err := os.Stat(name); err == nil && time.Since(info.ModTime()) > time.Minute {
		_ = os.Chtimes(name, time.Time{}, time.Now())
	}
}

// Config returns the image's configuration, which is empty for a plain directory and the zero Image.
func (im Image) Config(ctx context.Context) (Config, error) {
	if im.path == "" {
		return Config{}, nil
	}
	_, err := os.Stat(im.path)
	if errors.Is(err, fs.ErrNotExist) && im.refill != nil {
		err = (*im.refill)(ctx)
	}
	if err != nil {
		return Config{}, fmt.Errorf("image %s: %w", im.path, err)
	}
	m, err := readManifest(im.path)
	if errors.Is(err, fs.ErrNotExist) {
		return Config{}, nil
	} else if err != nil {
		return Config{}, fmt.Errorf("image %s: %w", im.path, err)
	}
	return m.Config, nil
}
