package view

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/commits"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// Trail is all that one Look has learned of the host. While that holds, another Look would give
// the same view, and checking it is much cheaper. A nil Trail records nothing.
//
// So every step of a Look reaches the host's files through the methods of Policy in this file.
type Trail struct {
	began   time.Time
	environ []string
	files   map[string]seenFile
	// absent has the names that were not found, by directory.
	absent map[string]*absentNames
	// devices are those that checkLocal has seen.
	devices []uint64
	// unsure says that something may change without the trail showing it.
	unsure bool
}

// absentNames are paths that stay absent for as long as their directory keeps its status.
type absentNames struct {
	dir   seenFile // zero if it had changed too lately to tell
	names []string
}

// seenFile is a file's status, or why it has none.
type seenFile struct {
	errno          syscall.Errno
	device, inode  uint64
	mode, uid, gid uint32
	// changed is zero for a directory that was not listed, whose other entries do not matter.
	changed int64
}

func see(name string, whole bool) seenFile {
	var st unix.Stat_t
	if errno, failed := errors.AsType[syscall.Errno](unix.Lstat(name, &st)); failed {
		return seenFile{errno: errno}
	}
	f := seenFile{device: uint64(st.Dev), inode: st.Ino, mode: st.Mode, uid: st.Uid, gid: st.Gid} //nolint:unconvert // narrower on some machines
	if whole || st.Mode&unix.S_IFMT == unix.S_IFREG || st.Mode&unix.S_IFMT == unix.S_IFLNK {
		f.changed = st.Ctim.Nano()
	}
	return f
}

// note is called before a path is used. whole says that its entries will be read, if it is a directory.
func (t *Trail) note(name string, whole bool) {
	if t == nil {
		return
	}
	old, known := t.files[name]
	if known && (!whole || old.changed != 0) {
		return
	}
	f := see(name, whole)
	t.files[name] = f
	t.checkLocal(name, f)
	t.unsure = t.unsure || t.recent(f)
	f.changed = 0
	t.unsure = t.unsure || known && f != old
}

// recent reports whether a file could change again and keep its timestamp, which is coarse.
func (t *Trail) recent(f seenFile) bool {
	tick := 20 * time.Millisecond
	if f.changed%int64(time.Second) == 0 {
		tick = 3 * time.Second
	}
	return f.changed > t.began.Add(-tick).UnixNano()
}

// localFileSystems are those on which a file's status shows every change at once. On others, such
// as NFS or FUSE, this kernel may still have the old one.
var localFileSystems = []uint32{
	unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC, zfsMagic,
	unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, unix.SQUASHFS_MAGIC, unix.EROFS_SUPER_MAGIC_V1,
	unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.DEVPTS_SUPER_MAGIC,
}

const zfsMagic = 0x2fc12fc1

// checkLocal makes the trail unsure unless a file, whose status is f, lies on a local file system.
func (t *Trail) checkLocal(name string, f seenFile) {
	if f.errno != 0 || f.mode&unix.S_IFMT == unix.S_IFLNK || slices.Contains(t.devices, f.device) {
		return
	}
	t.devices = append(t.devices, f.device)
	var fs unix.Statfs_t
	t.unsure = t.unsure || unix.Statfs(name, &fs) != nil || !slices.Contains(localFileSystems, uint32(fs.Type))
}

// groupAbsent lets one look at a directory stand for all that it lacks, which is most of a trail.
// A status from after the Look serves, if it is older than the Look.
func (t *Trail) groupAbsent() {
	t.absent = map[string]*absentNames{}
	for name, f := range t.files {
		if f.errno != unix.ENOENT {
			continue
		}
		dir := path.Dir(name)
		if t.absent[dir] == nil {
			t.absent[dir] = new(absentNames)
			// The ctime of a symlink, or of a directory that a kernel makes up, says nothing of its entries.
			if f := see(dir, true); f.mode&unix.S_IFMT == unix.S_IFDIR && !t.recent(f) && !isOwn(dir) && !pathname.Within(dir, "/sys") {
				t.absent[dir].dir = f
				t.checkLocal(dir, f)
			}
		}
		t.absent[dir].names = append(t.absent[dir].names, name)
		delete(t.files, name)
	}
}

// Holds reports whether a Look would find all as it was. It may be called on nil.
func (t *Trail) Holds() bool {
	if t == nil || t.unsure || !slices.Equal(t.environ, os.Environ()) {
		return false
	}
	for name, was := range t.files {
		if see(name, was.changed != 0) != was {
			return false
		}
	}
	for dir, absent := range t.absent {
		appeared := func(name string) bool { return see(name, false).errno != unix.ENOENT }
		if (len(absent.names) == 1 || see(dir, true) != absent.dir) && slices.ContainsFunc(absent.names, appeared) {
			return false
		}
	}
	return true
}

// LookWithTrail is Look, and also tells when the view is out of date.
func (p *Policy) LookWithTrail() (*View, *Trail, error) {
	traced := *p
	// A search for patterns keeps no trail, since checking one would cost as much.
	traced.trail = &Trail{began: time.Now(), environ: os.Environ(), files: map[string]seenFile{}, unsure: len(p.Patterns) > 0}
	traced.trail.note("/etc/passwd", false) // which has the homes of the files' owners
	v, err := traced.Look()
	if err != nil {
		return nil, nil, err
	}
	traced.trail.groupAbsent()
	return v, traced.trail, nil
}

func (p *Policy) lstat(name string) (fs.FileInfo, error) {
	p.trail.note(name, false)
	return os.Lstat(name)
}

func (p *Policy) resolve(name string) (found, error) { return p.resolveIn(nil, name) }

func (p *Policy) exists(name string) bool {
	_, err := p.resolve(name)
	return err == nil || os.IsPermission(err)
}

func (p *Policy) openExact(name string, flags uint64) (*os.File, error) {
	p.trail.note(name, true)
	f, err := openExact(name, flags)
	return f, p.check(err)
}

func (p *Policy) readSmall(name string) ([]byte, error) {
	p.trail.note(name, true)
	data, err := readSmall(name)
	return data, p.check(err)
}

func (p *Policy) readDir(name string) ([]fs.DirEntry, error) {
	p.trail.note(name, true)
	entries, err := os.ReadDir(name)
	return entries, p.check(err)
}

// locateGit is commits.Locate, with its reads noted and checked.
func (p *Policy) locateGit(top string) (gitDir, common string, err error) {
	if f, err := p.resolve(top + "/.git"); err == nil && f.info.Mode().IsRegular() {
		pointer, _ := p.readSmall(f.path)
		_, _ = p.resolve(relativeTo(top, strings.TrimPrefix(strings.TrimRight(string(pointer), "\r\n"), "gitdir: ")))
	}
	return commits.Locate(top)
}
