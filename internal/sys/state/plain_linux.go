package state

import (
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
)

const varTmp = "/var/tmp"

// roomy is the size of file system below which a build cache alone may fill it.
const roomy = 1 << 30

// PlainBase picks the default base directory for sandboxes without mounts. Their commands build
// and run programs in it, so it should be large and allow execution, and any kind of file system
// will do. It passes over the user's cache directory if commands could reach that, as granted says.
func PlainBase(granted func(dir string) bool) (string, error) {
	dirs := []string{varTmp}
	// This comes before the temporary directory, which a sandbox may share with the host.
	if cache, err := os.UserCacheDir(); err == nil && ownedByCaller(cache) {
		if cache, err = filepath.EvalSymlinks(cache); err == nil && !granted(cache) {
			dirs = append(dirs, cache)
		}
	}
	best, bestScore := "", -1
	for _, dir := range append(dirs, os.TempDir(), "/dev/shm") {
		fs, ok := usable(dir)
		score := 0
		if fs.Flags&unix.ST_NOEXEC == 0 {
			score += 2
		}
		if fs.Blocks == 0 || fs.Blocks*uint64(fs.Bsize) >= roomy { // a tmpfs without a limit has no blocks
			score++
		}
		if ok && score > bestScore {
			best, bestScore = dir, score
		}
	}
	if best == "" {
		return "", errNoBase()
	}
	return filepath.EvalSymlinks(best)
}

// Lasting returns /var/tmp if it can be a base, and otherwise "", the default. In a container the
// default may be in memory, which is no place for work that the user has yet to fetch.
func Lasting() string {
	if _, ok := usable(varTmp); ok {
		return varTmp
	}
	return ""
}

// Alias returns a short path that leads to target. It is a symlink in a new state directory, which
// the caller removes. The same target gets the same path where possible, since programs record it.
func Alias(target string) (string, error) {
	if Lasting() == "" {
		return "", errNoBase()
	}
	root, err := At(varTmp)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(target))
	dir, err := root.newAt(filepath.Join(root.base, prefix()+base32.StdEncoding.EncodeToString(sum[:])[:shortLen]))
	if err != nil {
		return "", err
	}
	link := filepath.Join(dir, filepath.Base(target))
	if err := os.Symlink(target, link); err != nil {
		return "", errors.Join(err, Remove(dir, ids.Map{}))
	}
	return link, nil
}

func ownedByCaller(dir string) bool {
	var st unix.Stat_t
	return unix.Stat(dir, &st) == nil && int(st.Uid) == os.Geteuid()
}

// Executable reports whether the file system of dir lets programs run.
func Executable(dir string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(dir, &fs) != nil || fs.Flags&unix.ST_NOEXEC == 0
}

// InUse returns a state directory of this user's in base, or "" if there is none.
func InUse(base string) string {
	Sweep(base)
	entries, _ := os.ReadDir(base) // an unreadable base is closed to commands too
	for _, entry := range entries {
		if name := filepath.Join(base, entry.Name()); Sweeps(entry.Name()) && entry.IsDir() && ownedByCaller(name) {
			return name
		}
	}
	return ""
}
