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

// remote are the file systems whose files can change while this kernel still has their old status.
var remote = []uint32{
	unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.V9FS_MAGIC, unix.FUSE_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.AFS_FS_MAGIC,
}

// checkFileSystems makes the trail unsure if it has a file that was read from a remote file system.
func (t *Trail) checkFileSystems() {
	checked := map[uint64]bool{}
	for name, f := range t.files {
		if f.changed == 0 || f.mode&unix.S_IFMT == unix.S_IFLNK || checked[f.device] {
			continue
		}
		checked[f.device] = true
		var fs unix.Statfs_t
		t.unsure = t.unsure || unix.Statfs(name, &fs) != nil || slices.Contains(remote, uint32(fs.Type))
	}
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
	traced.trail.checkFileSystems()
	traced.trail.groupAbsent()
	return v, traced.trail, err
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
	return openExact(name, flags)
}

func (p *Policy) readSmall(name string) ([]byte, error) {
	p.trail.note(name, true)
	return readSmall(name)
}

func (p *Policy) readDir(name string) ([]fs.DirEntry, error) {
	p.trail.note(name, true)
	return os.ReadDir(name)
}

// locateGit is commits.Locate.
func (p *Policy) locateGit(top string) (gitDir, common string, err error) {
	if p.trail != nil {
		if f, err := p.resolve(top + "/.git"); err == nil && f.info.Mode().IsRegular() {
			pointer, _ := p.readSmall(f.path)
			_, _ = p.resolve(relativeTo(top, strings.TrimPrefix(strings.TrimRight(string(pointer), "\r\n"), "gitdir: ")))
		}
	}
	return commits.Locate(top)
}
