package rename

import (
	"errors"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// operand gives the indexes of a path among a call's arguments, as Call.Path takes them.
type operand struct{ dir, name int }

func operands(c seccomp.Call) (from, to operand, flags uint32) {
	switch c.Name {
	case "rename":
		return operand{seccomp.NoDir, 0}, operand{seccomp.NoDir, 1}, 0
	case "renameat2":
		flags = uint32(c.Args[4])
	}
	return operand{0, 1}, operand{2, 3}, flags
}

// directories returns the directories that a call would move and that a lower layer may
// have, by their paths without symlinks. It returns none for a call that is bound to fail.
// Every rename waits for this, so the common case of a file ends first.
func (a *Assistant) directories(c seccomp.Call, root int) (dirs []string) {
	fromArgs, toArgs, flags := operands(c)
	exchange := flags == unix.RENAME_EXCHANGE
	if flags != 0 && flags != unix.RENAME_NOREPLACE && !exchange {
		return nil // overlayfs takes no other flags
	}
	fromPath, ok := entryPath(c, fromArgs)
	if !ok || !exchange && !a.isDir(root, fromPath) {
		return nil
	}
	toPath, ok := entryPath(c, toArgs)
	if !ok {
		return nil
	}
	dirs = a.moved(root, fromPath, toPath, flags)
	if !c.Waiting() {
		return nil
	}
	return dirs
}

// moved is directories for two absolute paths beneath root.
func (a *Assistant) moved(root int, fromPath, toPath string, flags uint32) (dirs []string) {
	exchange := flags == unix.RENAME_EXCHANGE
	from, okFrom := a.locate(root, fromPath)
	to, okTo := a.locate(root, toPath)
	switch {
	case !okFrom || !okTo || from.mount != to.mount:
		return nil
	case pathname.Within(to.path, from.path) || pathname.Within(from.path, to.path):
		return nil
	case exchange && (!from.exists || !to.exists):
		return nil
	case !exchange && to.exists && (!to.isDir || flags == unix.RENAME_NOREPLACE):
		return nil
	}
	if from.isDir && a.mayBeLower(root, from) {
		dirs = append(dirs, from.path)
	}
	if to.isDir && exchange && a.mayBeLower(root, to) {
		dirs = append(dirs, to.path)
	}
	return dirs
}

// mayBeLower rules out most directories that the upper layer alone has, without the cost
// of a child of the helper. It is copyUpDir, which needs no permission, from outside.
func (a *Assistant) mayBeLower(root int, dir place) bool {
	fd, err := a.lookUp(root, dir.path, unix.O_DIRECTORY|unix.O_NOFOLLOW)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var st unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &st); err != nil || st.Mnt_id != dir.mount {
		return false
	}
	if err := unix.Fchownat(fd, "", -1, -1, unix.AT_EMPTY_PATH); err != nil {
		return true // the probe gets the same error, and reports it
	}
	return unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_NLINK, &st) == nil && mayBeMerged(&st)
}

// entryPath returns an operand's absolute path, if that ends in the name of an entry.
func entryPath(c seccomp.Call, o operand) (string, bool) {
	name, err := c.Path(o.dir, o.name)
	name = strings.TrimRight(name, "/")
	_, last := path.Split(name)
	return name, err == nil && last != "" && last != "." && last != ".."
}

// place is an entry of a directory in one of the sandbox's overlays.
type place struct {
	path          string
	mount         uint64
	exists, isDir bool
}

// locate resolves name, and reports whether it is such a place and no mount point.
func (a *Assistant) locate(root int, name string) (p place, ok bool) {
	dir, base := path.Split(name)
	parent, err := a.lookUp(root, dir, unix.O_DIRECTORY)
	if err != nil {
		return p, false
	}
	defer unix.Close(parent)
	dir, err = os.Readlink(fdPath(parent))
	if err != nil || a.sandbox.FromHost(dir) || !onOverlay(parent) {
		return p, false
	}
	var st unix.Statx_t
	if err := unix.Statx(parent, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &st); err != nil {
		return p, false
	}
	p = place{path: path.Join(dir, base), mount: st.Mnt_id}

	entry, err := a.lookUp(root, p.path, unix.O_NOFOLLOW)
	if err != nil {
		return p, errors.Is(err, unix.ENOENT)
	}
	defer unix.Close(entry)
	err = unix.Statx(entry, "", unix.AT_EMPTY_PATH, unix.STATX_TYPE|unix.STATX_MNT_ID, &st)
	p.exists, p.isDir = true, st.Mode&unix.S_IFMT == unix.S_IFDIR
	return p, err == nil && st.Mnt_id == p.mount
}

func onOverlay(fd int) bool { return onFileSystem(fd, unix.OVERLAYFS_SUPER_MAGIC) }

func onFileSystem(fd int, magic int64) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) == nil && int64(fs.Type) == magic //nolint:unconvert // narrower on some machines
}

func (a *Assistant) isDir(root int, name string) bool {
	fd, err := a.lookUp(root, name, unix.O_DIRECTORY|unix.O_NOFOLLOW)
	if err == nil {
		unix.Close(fd)
	}
	return err == nil
}

// lookUp returns an O_PATH descriptor of an absolute path inside the sandbox.
func (a *Assistant) lookUp(root int, name string, flags uint64) (int, error) {
	how := unix.OpenHow{Flags: flags | unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	fd, err := unix.Openat2(root, name, &how)
	if !errors.Is(err, unix.EACCES) && !errors.Is(err, unix.EAGAIN) {
		return fd, err
	}
	// An image's root may search directories that an ordinary caller may not. EAGAIN
	// comes from RESOLVE_IN_ROOT, which a process inside does not need.
	how.Resolve = unix.RESOLVE_NO_MAGICLINKS
	reply, err := a.run(func(p *plan.Plan) {
		p.Open("find a directory", plan.A, plan.CWD, name, how)
		p.Return(plan.A)
	})
	if err != nil {
		return -1, err
	}
	return reply.FDs[0], nil
}

func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func procPath(pid int, rest string) string { return "/proc/" + strconv.Itoa(pid) + "/" + rest }

// alive reports whether a thread exists and is no zombie.
func alive(pid int) bool {
	_, err := os.Readlink(procPath(pid, "cwd"))
	return err == nil
}
