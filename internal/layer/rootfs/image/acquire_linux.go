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

// A tree that is on disk already was let in by somebody's limits.
func unlimited() Limits { return Limits{math.MaxInt64, math.MaxInt} }

// Acquire makes the image ready for user, in Docker's USER[:GROUP] form; ""
// means the image's own. It costs a few system calls, unless the tree must
// first be copied with other owners.
func (im Image) Acquire(ctx context.Context, user string) (*Lease, error) {
	if im.path == "" {
		return nil, ErrZero
	}
	l := &Lease{}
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
		if err = (*im.refill)(ctx); err == nil {
			held, err = flock.WaitPath(ctx, im.path, unix.O_DIRECTORY, flock.Shared)
		}
	}
	if errors.Is(err, unix.ENOTDIR) {
		return errors.New("not a folder; oci.Open takes archives")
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
	if l.User, err = lookupUser(cmp.Or(user, m.Config.User), m.Passwd, m.Group); err != nil {
		return err
	}
	l.Digest, l.config, l.Env = m.Digest, m.Config, slices.Clone(m.Config.Env)
	if m.Config.WorkingDir != "" {
		l.WorkingDir = path.Join("/", m.Config.WorkingDir)
	}
	l.Map = ids.For(l.UID, l.GID, true)
	l.source = tree{filepath.Join(dir, treeName), filepath.Join(dir, ownersName), l.Map}
	if ownedByCaller(held) {
		if l.useSuitable(dir, m) {
			return nil
		}
		if l.Map = mapFor(l.User); l.useSuitable(dir, m) {
			return nil
		}
		if variants := filepath.Join(dir, variantsName); os.MkdirAll(variants, 0o700) == nil && isRealDir(variants) && unix.Access(variants, unix.W_OK) == nil {
			return l.addVariant(ctx, dir)
		}
	}
	return l.copyPrivately(ctx)
}

func ownedByCaller(dir *flock.Lock) bool { return int(dir.Stat.Uid) == os.Geteuid() }

// useSuitable looks for a tree whose owners suit l.Map.
func (l *Lease) useSuitable(dir string, m *manifest) bool {
	suits := func(dir string) bool {
		// The top's owner gives away a folder that was copied by another user.
		var st unix.Stat_t
		l.Dir = filepath.Join(dir, treeName)
		return isRealDir(l.Dir) && unix.Lstat(l.Dir, &st) == nil && (ownerIDs{st.Uid, st.Gid}) == onDisk(l.Map, ownerIDs{})
	}
	return m.IDs == layoutOf(l.Map) && suits(dir) || suits(variantDir(dir, l.Map))
}

// isRealDir refuses links, since a saved image may lie where commands write.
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

// copyPrivately copies a tree that the caller can neither use as it is nor
// keep a variant beside, for the length of the lease.
func (l *Lease) copyPrivately(ctx context.Context) error {
	l.Map = mapFor(l.User)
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
	if err = b.copyTree(ctx, l.source); err == nil {
		err = b.finish(ctx, l.Digest, l.config, l.Map)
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
	if l.User, err = lookupUser(user, passwd, group); err != nil {
		return err
	}
	l.source = plainTree(dir)
	if !ownedByCaller(held) && !ids.Root() {
		return l.copyPrivately(ctx)
	}
	l.Dir, l.Map = dir, mapFor(l.User)
	return nil
}

// plainTree takes the caller's own files in dir for root's.
func plainTree(dir string) tree { return tree{dir: dir, m: ids.For(0, 0, true)} }

// touch records a use, for Prune. Once a minute spares the disk's journal.
func touch(dir string) {
	name := filepath.Join(dir, manifestName)
	if info, err := os.Stat(name); err == nil && time.Since(info.ModTime()) > time.Minute {
		_ = os.Chtimes(name, time.Time{}, time.Now())
	}
}
