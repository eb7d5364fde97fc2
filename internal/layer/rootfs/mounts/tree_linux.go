package mounts

import (
	"cmp"
	"context"
	"io/fs"
	"path"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/truststore"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// Tree builds one sandbox's file system. Call Root, then Attach, then DetachHost.
type Tree struct {
	*Host
	// State is the sandbox's directory on disk. Only overlays need it.
	State string
	Layers
	// Trust is shown over the system's trust stores. Set it before Root.
	Trust []truststore.File

	// Uppers holds the host path of each overlay's upper directory, by its path
	// inside.
	Uppers map[string]string

	// backing maps each mount point to the scratch directory that is mounted there. The
	// value is "" for a host directory, in which set-up must not create anything.
	backing map[string]string
	made    map[string]bool   // paths that exist in the scratch
	names   int               // handed out by newName
	staged  map[string]string // see stageOwn
}

// The tags of the steps whose failure has a diagnosis of its own.
const (
	TagOverlay    plan.Tag = "mount-overlay"
	TagScreen     plan.Tag = "mount-screen"
	TagMountProc  plan.Tag = "mount-proc"
	TagPivotRoot  plan.Tag = "pivot-root"
	TagOpenSource plan.Tag = "open-source" // of a granted host path
)

// Directories of the scratch. The skeleton holds the mount points. It becomes the root,
// or with an image the lowest layer of the root's overlay, which is mounted at merged.
const (
	skeleton = "root"
	merged   = "merged"
)

// scratchAt is the scratch's mount point until the pivot. The host's /proc always exists and
// cannot be granted, so covering it hides nothing that a later step needs.
const scratchAt = "/proc"

var deviceLinks = [][2]string{
	{"ptmx", "pts/ptmx"}, {"fd", "/proc/self/fd"},
	{"stdin", "/proc/self/fd/0"}, {"stdout", "/proc/self/fd/1"}, {"stderr", "/proc/self/fd/2"},
}

// Root builds the new root from the nodes of a view's base, and pivots into it. The
// host's root stays reachable until DetachHost, so that Attach can mount grants from it. With
// an image, nodes must be the whole view.
func (t *Tree) Root(ctx context.Context, p *plan.Plan, nodes []*view.Node) {
	t.backing, t.made, t.Uppers = map[string]string{"/": skeleton}, map[string]bool{".": true}, map[string]string{}
	t.staged = map[string]string{}

	// The mount namespace belongs to a new user namespace, so the kernel has already
	// turned its shared mounts into slaves: no mount made here propagates to the host.
	p.Open("open the host's root", plan.HostRoot, plan.CWD, "/", unix.OpenHow{Flags: unix.O_PATH})
	size := strconv.Itoa(defaultScratchPercent) + "%"
	if t.TempSize > 0 {
		size = strconv.FormatInt(t.TempSize+t.trustSize(), 10)
	}
	mount(p, "mount the scratch file system", "tmpfs", scratchAt, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0755,size="+size)
	p.Open("open the scratch file system", plan.Scratch, plan.CWD, scratchAt, unix.OpenHow{Flags: unix.O_PATH})
	p.Call("enter the scratch file system", unix.SYS_FCHDIR, plan.Scratch.Arg())

	t.mkdirAll(p, skeleton+"/proc")
	t.mkdirAll(p, skeleton+"/dev/pts")
	for _, name := range view.Devices {
		t.touch(p, skeleton+"/dev/"+name)
	}
	for _, l := range deviceLinks {
		symlink(p, l[1], skeleton+"/dev/"+l[0])
	}
	root := skeleton
	if t.Image == "" {
		nodes = t.hostRoot(p, nodes)
	} else {
		root = merged
		t.imageRoot(ctx, p, nodes)
	}
	t.mountProc(p, root)
	mount(p, "mount /dev/pts", "devpts", root+"/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620,max=256")

	p.Open("open the new root", plan.Root, plan.CWD, root, unix.OpenHow{Flags: unix.O_PATH})
	p.Call("enter the new root", unix.SYS_FCHDIR, plan.Root.Arg())
	// With "." for both arguments, the old root ends up mounted on top of the new one
	// and needs no directory of its own. See NOTES in pivot_root(2).
	p.Call("pivot_root", unix.SYS_PIVOT_ROOT, p.String("."), p.String(".")).Tagged(TagPivotRoot)
	t.Attach(ctx, p, nodes)
}

// hostRoot mounts the system's directories on the skeleton, and returns the other nodes.
func (t *Tree) hostRoot(p *plan.Plan, nodes []*view.Node) (rest []*view.Node) {
	bind(p, "mount the new root", skeleton, skeleton)
	var system []*view.Node
	for _, n := range nodes {
		if n.Kind == view.System {
			system = append(system, n)
		} else if n.Path != view.RunDir {
			rest = append(rest, n)
		}
	}
	t.mountRun(p)
	t.mountSystem(p, system, rest)
	t.mountTrust(p)
	t.mountNetwork(p, skeleton)
	bindDevices(p, skeleton)
	restrict(p, "make the root read-only", plan.CWD, skeleton, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NOSUID)
	unlockRun(p)
	return rest
}

// imageRoot mounts the image over the skeleton. Since the skeleton is the lowest
// layer, mount points cost no write to disk, and are no part of a saved image.
func (t *Tree) imageRoot(ctx context.Context, p *plan.Plan, nodes []*view.Node) {
	t.mkdirAll(p, skeleton+view.SysDir)
	t.mkdirAll(p, imageSys+view.SysDir)
	t.backing[view.SysDir] = imageSys + view.SysDir
	// Overlayfs forbids changing a layer while it is mounted, so all mount points are
	// created first.
	mounted := view.Nodes{}
	for _, n := range nodes {
		if mounted.Above(n.Path) == nil {
			t.makeTarget(p, n)
		}
		if n.Kind != view.Dir {
			mounted[n.Path] = n
		}
	}
	// The image's own layout lies over these.
	if mounted.Cover(view.RunDir+"/lock") == nil {
		t.makeTarget(p, &view.Node{Path: view.RunDir + "/lock", Kind: view.Dir, Mode: fs.ModeDir | fs.ModeSticky | 0o777})
	}
	t.mkdirAll(p, merged)
	root := &view.Node{Path: "/", Kind: view.Overlay, Source: t.Image, Mode: fs.ModeDir | 0o755, FromImage: true}
	t.overlay(ctx, p, root, merged)

	// An image's /dev or /proc could be a symlink, which mount(2) would follow. These
	// steps fail unless each is a real directory.
	for _, name := range []string{"/proc", "/dev"} {
		p.Open("find the image's "+name, plan.A, plan.CWD, merged+name, unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY, Resolve: unix.RESOLVE_NO_SYMLINKS})
	}
	bind(p, "mount /dev", skeleton+"/dev", merged+"/dev")
	bindDevices(p, merged)
	restrict(p, "make /dev read-only", plan.CWD, merged+"/dev", unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NOSUID)
	t.mountImageSys(p)
}

func bindDevices(p *plan.Plan, root string) {
	for _, name := range view.Devices {
		bind(p, "mount /dev/"+name, "/dev/"+name, root+"/dev/"+name)
	}
}

// DetachHost detaches the host's root. Nothing more can be mounted from the host afterwards.
func (t *Tree) DetachHost(p *plan.Plan) {
	if t.TempSize > 0 {
		t.limitInodes(p)
	}
	p.Call("enter the host's root", unix.SYS_FCHDIR, plan.HostRoot.Arg())
	p.Call("detach the host's root", unix.SYS_UMOUNT2, p.String("."), plan.Int(unix.MNT_DETACH))
	p.Call("enter the new root", unix.SYS_CHDIR, p.String("/"))
	for _, r := range []plan.Reg{plan.HostRoot, plan.Scratch, plan.Root} {
		p.Release(r)
	}
}

// ScratchFiles returns how many files a scratch of a given size may hold. An
// inode takes about 1 KiB of the kernel's memory, which tmpfs leaves out of its size.
func ScratchFiles(size int64) int64 { return size >> 10 }

// limitInodes limits the number of files in the scratch. It runs after the last mount,
// when the number of set-up's own files is known, so that those use none of the
// commands' allowance.
func (t *Tree) limitInodes(p *plan.Plan) {
	ours := len(t.made) + len(deviceLinks) + 1 // the root of the scratch
	options := "nr_inodes=" + strconv.FormatInt(ScratchFiles(t.TempSize)+int64(ours), 10)
	p.Call("enter the scratch file system", unix.SYS_FCHDIR, plan.Scratch.Arg())
	mount(p, "limit the scratch file system's inodes", "tmpfs", ".", "tmpfs", unix.MS_REMOUNT|unix.MS_NOSUID|unix.MS_NODEV, options)
}

// newName returns an unused name in the scratch.
func (t *Tree) newName() string {
	t.names++
	return strconv.Itoa(t.names)
}

// backingOf returns where a path of the sandbox lies in the scratch, or "" if it lies in
// a host directory.
func (t *Tree) backingOf(inside string) string {
	for dir := path.Dir(inside); ; dir = path.Dir(dir) {
		if backing, ok := t.backing[dir]; ok {
			if backing == "" {
				return ""
			}
			rest, _ := pathname.Cut(inside, dir)
			return backing + rest
		}
	}
}

// makeTarget creates a node's mount point, or the node itself if it needs no mount. It
// creates nothing in a host directory, and reports whether the path lies in the scratch.
func (t *Tree) makeTarget(p *plan.Plan, n *view.Node) bool {
	at := t.backingOf(n.Path)
	if at == "" || t.made[at] {
		return at != ""
	}
	t.mkdirAll(p, path.Dir(at))
	switch {
	case n.Kind == view.Symlink:
		symlink(p, n.Source, at)
	case n.Kind == view.File && t.Image == "":
		write(p, at, n)
	case n.Kind == view.Dir:
		mkdir(p, at, n.Mode)
	case n.Mode.IsDir():
		mkdir(p, at, 0o755)
	default:
		t.touch(p, at)
	}
	t.made[at] = true
	return true
}

func (t *Tree) mkdirAll(p *plan.Plan, at string) {
	if !t.made[at] {
		t.mkdirAll(p, path.Dir(at))
		mkdir(p, at, 0o755)
		t.made[at] = true
	}
}

func (t *Tree) touch(p *plan.Plan, at string) {
	p.Call("make a mount point", unix.SYS_MKNODAT, plan.Scratch.Arg(), p.String(at), plan.Int(unix.S_IFREG|0o444))
	t.made[at] = true
}

// closed makes a file or a directory of mode 0. Nobody can open it once its mount is read-only.
func closed(p *plan.Plan, at string, dir bool) {
	if dir {
		mkdir(p, at, 0)
	} else {
		p.Call("make a mount point", unix.SYS_MKNODAT, plan.Scratch.Arg(), p.String(at), plan.Int(unix.S_IFREG))
	}
}

func mkdir(p *plan.Plan, at string, mode fs.FileMode) {
	p.Call("make a directory", unix.SYS_MKDIRAT, plan.Scratch.Arg(), p.String(at), plan.Int(modeBits(mode)))
}

// modeBits returns a directory's mode as the kernel has it.
func modeBits(mode fs.FileMode) uint32 {
	bits := uint32(mode.Perm())
	if mode&fs.ModeSticky != 0 {
		bits |= unix.S_ISVTX
	}
	if mode&fs.ModeSetgid != 0 {
		bits |= unix.S_ISGID
	}
	return bits
}

func symlink(p *plan.Plan, target, at string) {
	p.Call("make a symlink to "+target, unix.SYS_SYMLINKAT, p.String(target), plan.Scratch.Arg(), p.String(at))
}

func write(p *plan.Plan, at string, n *view.Node) {
	label := "write " + n.Path
	p.Open(label, plan.A, plan.Scratch.Arg(), at, unix.OpenHow{Flags: unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL, Mode: uint64(n.Mode.Perm())})
	p.Write(label, plan.A.Arg(), n.Content)
}

func mount(p *plan.Plan, label, source, target, kind string, flags int, options string) plan.Step {
	return p.Call(label, unix.SYS_MOUNT, p.String(source), p.String(target), p.String(kind), plan.Int(flags), p.String(options))
}

// bind uses mount(2), which follows symlinks, so it is only for paths that no command
// can have written to.
func bind(p *plan.Plan, label, source, target string) plan.Step {
	return p.Call(label, unix.SYS_MOUNT, p.String(source), p.String(target), plan.Null, plan.Int(unix.MS_BIND|unix.MS_REC), plan.Null)
}

// restrict sets mount flags on a whole tree of mounts. It also makes them private, so
// that mounts which the host adds later do not appear in the sandbox.
func restrict(p *plan.Plan, label string, dir plan.Arg, name string, flags uint64) {
	attr := unix.MountAttr{Attr_set: flags, Propagation: unix.MS_PRIVATE}
	p.Call(label, unix.SYS_MOUNT_SETATTR, dir, p.String(name), plan.Int(unix.AT_RECURSIVE|unix.AT_EMPTY_PATH),
		plan.Struct(p, attr), plan.Int(unsafe.Sizeof(attr)))
}

func relative(p string) string { return cmp.Or(p[1:], ".") }
