package image

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/flock"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

const storeVersion = "2"

// OpenStore opens the store at dir, or the default for "". Without create, a
// missing store is left so, and reads as empty.
func OpenStore(dir string, create bool) (*Store, error) {
	s := &Store{dir: Dir(dir).path}
	if dir == "" {
		s.dir = defaultStore()
	}
	if err := s.open(dir == "", create); err != nil {
		return nil, fmt.Errorf("image store %s: %w", s.dir, err)
	}
	return s, nil
}

// defaultStore returns a directory in the user's cache directory. It falls back to
// /var/tmp if there is no cache directory or, as under sudo, it is another user's.
func defaultStore() string {
	if cache, err := os.UserCacheDir(); err == nil {
		dir := filepath.Join(cache, "sandbox", "images")
		for above := dir; above != "/"; above = filepath.Dir(above) {
			var st unix.Stat_t
			if unix.Stat(above, &st) != nil {
				continue
			}
			if int(st.Uid) == os.Geteuid() && unix.Access(above, unix.W_OK) == nil {
				return dir
			}
			break
		}
	}
	return sharedPrefix + strconv.Itoa(os.Geteuid())
}

const sharedPrefix = "/var/tmp/sandbox-images-"

func (s *Store) open(isDefault, create bool) error {
	if create {
		if err := os.MkdirAll(s.dir, 0o700); err != nil {
			return err
		}
	}
	stat := unix.Stat
	if isDefault && strings.HasPrefix(s.dir, sharedPrefix) {
		stat = unix.Lstat // anyone could have planted a link there
	}
	var st unix.Stat_t
	if err := stat(s.dir, &st); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if int(st.Uid) != os.Geteuid() {
		return fmt.Errorf("it belongs to user %d; each user needs a store of their own", st.Uid)
	}
	// A layer is used only by a path without symlinks.
	real, err := filepath.EvalSymlinks(s.dir)
	if err != nil {
		return err
	}
	s.dir = real
	version, err := readBounded(s.path("version"), 64)
	if errors.Is(err, fs.ErrNotExist) {
		if !create {
			return nil
		}
		return s.create()
	} else if err != nil {
		return err
	}
	if got := strings.TrimSpace(string(version)); got != storeVersion && got != "1" {
		return fmt.Errorf("it has format version %q, and this release reads versions 1 and %s", got, storeVersion)
	}
	return nil
}

func (s *Store) create() error {
	for _, sub := range []string{"images", layersName, "diffs", "names", "steps", "caches", "tmp"} {
		if err := os.MkdirAll(s.path(sub), 0o700); err != nil {
			return err
		}
	}
	return s.write(s.path("version"), []byte(storeVersion+"\n"), true)
}

// upgrade readies a store of version 1 for layers. Its images stay as they are.
func (s *Store) upgrade() error {
	if version, _ := readBounded(s.path("version"), 64); strings.TrimSpace(string(version)) == storeVersion {
		return nil
	}
	return s.create()
}

func (s *Store) path(names ...string) string { return filepath.Join(s.dir, filepath.Join(names...)) }

// Temp is a directory on the store's disk for files that are soon removed.
func (s *Store) Temp() string { return s.path("tmp") }

func (s *Store) write(name string, data []byte, durable bool) error {
	tmp := s.path("tmp", rand.Text())
	f, err := os.OpenFile(tmp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(tmp)
	_, err = f.Write(data)
	if err == nil && durable {
		err = f.Sync()
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return os.Rename(tmp, name)
}

// Dir is where the image with a digest is, or would be. It is empty for
// anything but a SHA-256 digest.
func (s *Store) Dir(digest string) string {
	sum, ok := strings.CutPrefix(digest, "sha256:")
	if !ok || !isSum(sum) {
		return ""
	}
	return s.path("images", sum)
}

func isSum(s string) bool {
	_, err := hex.DecodeString(s)
	return err == nil && len(s) == 2*sha256.Size
}

// Platform returns the OS/ARCH that a stored image names, if any.
func (s *Store) Platform(digest string) string {
	m, err := readManifest(s.Dir(digest))
	if err != nil {
		return "" // Acquire reports it
	}
	return m.Config.Platform
}

func (s *Store) namePath(n Name) string {
	return s.path("names", fmt.Sprintf("%x", sha256.Sum256([]byte(n.Platform+" "+n.Ref))))
}

// Lookup returns what was recorded for n, if that image is still stored.
func (s *Store) Lookup(ctx context.Context, n Name) (Name, bool) {
	got := readName(s.namePath(n))
	return got, got.Stamp == n.Stamp && s.Has(ctx, got.Digest)
}

// Stamp returns a string that changes whenever the file does. It returns "" for a file
// that changed so recently that another change could get the same timestamp.
func Stamp(path string) string {
	var st unix.Stat_t
	var now unix.Timespec
	if unix.Stat(path, &st) != nil || unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) != nil {
		return ""
	}
	if lead := st.Ctim.Nano() - now.Nano(); lead >= 0 && lead < int64(time.Second) {
		return ""
	}
	return fmt.Sprint(st.Ino, st.Size, st.Mtim.Nano(), st.Ctim.Nano())
}

// readName returns the zero Name for a missing or damaged record.
func readName(path string) (n Name) {
	if data, err := readBounded(path, 1<<20); err != nil || json.Unmarshal(data, &n) != nil {
		return Name{}
	}
	return n
}

// Record remembers n.
func (s *Store) Record(n Name) error {
	data, err := json.Marshal(n)
	if err != nil {
		return err
	}
	return s.write(s.namePath(n), data, false)
}

// unsyncedName is a file in a stored image that holds the boot id at the time of
// unpacking. Unpacking does not sync, so a crash can lose files or leave them empty. The
// first use after a reboot therefore checks the image.
const unsyncedName = "unsynced"

var bootID = sync.OnceValue(func() []byte {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return id
})

// Has reports whether an image is stored. It discards one that a crash damaged.
func (s *Store) Has(ctx context.Context, digest string) bool {
	dir := s.Dir(digest)
	if _, err := os.Stat(dir); err != nil {
		return false
	}
	boot, err := os.ReadFile(filepath.Join(dir, unsyncedName))
	if err != nil || slices.Equal(boot, bootID()) {
		return true
	}
	if s.intact(ctx, dir) {
		_ = os.Remove(filepath.Join(dir, unsyncedName))
		return true
	}
	if ctx.Err() == nil {
		_, _ = removeIdle(dir, nil) // even a pinned one, so that it can be fetched again
	}
	return false
}

func (s *Store) intact(ctx context.Context, dir string) bool {
	m, err := readManifest(dir)
	if err != nil {
		return false
	}
	if len(m.Layers) == 0 {
		return hasSize(filepath.Join(dir, ownersName), m.OwnersBytes) && holds(ctx, dir, m.totals, false)
	}
	return !slices.ContainsFunc(m.Layers, func(l layerInfo) bool { return !s.sound(l.ID) })
}

// Claim waits until no other process is fetching n, and keeps others waiting until
// release. This only avoids duplicate work: two processes can safely unpack the same
// image at once.
func (s *Store) Claim(ctx context.Context, n Name) (release func(), err error) {
	dir := s.path("tmp", "claim-"+filepath.Base(s.namePath(n)))
	for {
		if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		held, err := flock.WaitPath(ctx, dir, unix.O_DIRECTORY, flock.Exclusive)
		if err == nil {
			return func() { os.Remove(dir); held.Release() }, nil
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
}

// Add stores an image. fill writes its files, and returns its digest and configuration.
func (s *Store) Add(ctx context.Context, limits Limits, fill func(*Builder) (digest string, c Config, err error)) (string, error) {
	b, err := s.newBuilder(limits)
	if err != nil {
		return "", err
	}
	defer b.Close()
	digest, config, err := fill(b)
	if err != nil || s.Has(ctx, digest) {
		return digest, err
	}
	return digest, b.publish(ctx, digest, config, ids.Map{}, false)
}

// Foreign reports whether dir is a plain root directory that this caller must
// copy to use, because another user owns it.
func Foreign(dir string) bool {
	var st unix.Stat_t
	if ids.Root() || unix.Stat(dir, &st) != nil || int(st.Uid) == os.Geteuid() {
		return false
	}
	real, err := filepath.EvalSymlinks(dir)
	_, errManifest := readManifest(dir)
	return err == nil && real != "/" && errors.Is(errManifest, fs.ErrNotExist)
}

// AddDir stores a copy of a plain root directory, unless it is there already.
func (s *Store) AddDir(ctx context.Context, dir string, limits Limits) (string, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return "", err
	}
	plain := &opened{dir: dir}
	digest, err := plain.key(ctx)
	if err != nil || s.Has(ctx, digest) {
		return digest, err
	}
	return s.Add(ctx, limits, func(b *Builder) (string, Config, error) {
		if err := b.begin(ctx); err != nil {
			return "", Config{}, err
		}
		return digest, Config{}, b.copyImage(ctx, plain)
	})
}
