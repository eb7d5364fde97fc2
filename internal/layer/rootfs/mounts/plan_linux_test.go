package mounts

import (
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// These tests only compile plans. None of the paths has to exist.

// awkward would add a layer and an option if it appeared among an overlay's options.
const awkward = "/a:b,upperdir=c"

const (
	stateDir = awkward + "/state"
	imageDir = awkward + "/image"
)

// sample returns a base, and nodes of every kind to go on top of it.
func sample() (base, nodes []*view.Node) {
	const dir = fs.ModeDir | 0o755
	base = []*view.Node{
		{Path: "/bin", Kind: view.Symlink, Source: "usr/bin"},
		{Path: "/tmp", Kind: view.Private, Mode: dir},
		{Path: "/usr", Kind: view.System, Source: "/usr", Mode: dir},
	}
	nodes = []*view.Node{
		{Path: awkward, Kind: view.Overlay, Source: awkward, Mode: dir, Writable: true, Workspace: true},
		{Path: "/cache", Kind: view.Overlay, Source: "/cache", Mode: dir, Writable: true, Optional: true},
		{Path: "/dev/fuse", Kind: view.Bind, Source: "/dev/fuse", Writable: true},
		{Path: "/ro", Kind: view.Bind, Source: "/ro", Mode: dir},
		{Path: "/rw", Kind: view.Bind, Source: "/rw", Mode: dir, Writable: true},
		{Path: "/rw/.env", Kind: view.Empty, Optional: true},
		{Path: "/rw/.git", Kind: view.Guard, Mode: dir},
		{Path: "/rw/.git/config", Kind: view.File, Mode: 0o644, Content: []byte("[core]\n")},
		{Path: "/rw/pinned", Kind: view.Guard, Mode: dir, Writable: true},
		{Path: "/tmp/deep/grant", Kind: view.Bind, Source: "/elsewhere", Mode: dir},
	}
	return base, nodes
}

// compile builds the whole plan for sample, as an ordinary user.
func compile(t *testing.T, image string) (*Tree, steps) {
	t.Helper()
	tree := &Tree{Host: &Host{Map: ids.Map{Kind: ids.Single}, Image: image, TempSize: 1 << 20}, State: stateDir}
	base, nodes := sample()
	p := new(plan.Plan)
	if image == "" {
		tree.Root(t.Context(), p, base)
		tree.Attach(t.Context(), p, nodes)
	} else {
		tmp := &view.Node{Path: "/tmp", Kind: view.Dir, Mode: fs.ModeDir | 0o777}
		tree.Root(t.Context(), p, slices.Insert(nodes, len(nodes)-1, tmp))
	}
	tree.DetachHost(p)
	return tree, decode(t, p)
}

func withAndWithoutImage(t *testing.T, test func(*testing.T, steps)) {
	for name, image := range map[string]string{"host": "", "image": imageDir} {
		t.Run(name, func(t *testing.T) {
			_, all := compile(t, image)
			test(t, all)
		})
	}
}

func opensMountPoint(s step) bool { return s.Call == unix.SYS_OPENAT2 && s.uses(0, plan.Root) }

// mounting returns the steps from finding a node's mount point to mounting on it.
func (all steps) mounting(t *testing.T, name string) steps {
	t.Helper()
	rest := all[all.index(t, "find "+name, func(s step) bool { return opensMountPoint(s) && "/"+s.text(1) == name }):]
	return rest[:rest.index(t, "mount "+name, calls(unix.SYS_MOVE_MOUNT))+1]
}

func TestNodesAreMountedAfterThePivotAndBeforeTheHostIsDetached(t *testing.T) {
	withAndWithoutImage(t, func(t *testing.T, all steps) {
		pivot := all.index(t, "pivot", calls(unix.SYS_PIVOT_ROOT))
		detach := all.index(t, "detach the host's root", calls(unix.SYS_UMOUNT2))
		var got, want []string
		for _, s := range all[pivot:detach] {
			if opensMountPoint(s) && s.text(1) != "tmp" {
				got = append(got, "/"+s.text(1))
			}
		}
		_, nodes := sample()
		for _, n := range nodes {
			want = append(want, n.Path)
		}
		if !slices.Equal(got, want) {
			t.Errorf("mounted %q, want %q", got, want)
		}

		if enter := all[detach-1]; enter.Call != unix.SYS_FCHDIR || !enter.uses(0, plan.HostRoot) || all[detach].text(0) != "." {
			t.Error("the mount that is detached is not the host's root")
		}
		if leave := all[detach+1]; leave.Call != unix.SYS_CHDIR || leave.text(0) != "/" {
			t.Error("the working directory stays in the host's root")
		}
		var released []plan.Reg
		for _, s := range all[detach+2:] {
			if s.Opens {
				t.Error("a descriptor is opened after the host's root is detached")
			}
			released = append(released, plan.Reg(s.Out))
		}
		slices.Sort(released)
		if want := []plan.Reg{plan.HostRoot, plan.Root, plan.Scratch}; !slices.Equal(released, want) {
			t.Errorf("the last steps release the registers %v, want %v", released, want)
		}
	})
}

func TestScratchEntriesAreCreatedOnceAndAfterTheirParents(t *testing.T) {
	withAndWithoutImage(t, func(t *testing.T, all steps) {
		made := map[string]bool{".": true}
		for _, s := range all.only(unix.SYS_MKDIRAT, unix.SYS_MKNODAT, unix.SYS_SYMLINKAT) {
			dir := 0
			if s.Call == unix.SYS_SYMLINKAT {
				dir = 1
			}
			name := s.text(dir + 1)
			switch {
			case !s.uses(dir, plan.Scratch):
				t.Errorf("%s is created outside the scratch", name)
			case made[name] || !made[path.Dir(name)]:
				t.Errorf("%s is created twice, or before its parent", name)
			case strings.Contains(name, "/rw/"):
				t.Errorf("%s is created beneath a grant", name)
			}
			made[name] = true
		}
		if !made[skeleton+"/rw"] {
			t.Error("/rw has no mount point")
		}
	})
}

func TestNoUserPathIsInAMountOption(t *testing.T) {
	generated := regexp.MustCompile(`^lowerdir=\d+(:root)?,upperdir=\d+/[\w-]+,workdir=\d+/[\w-]+,userxattr,volatile$`)
	withAndWithoutImage(t, func(t *testing.T, all steps) {
		all.index(t, "mount an overlay", func(s step) bool { return s.text(2) == "overlay" })
		for _, s := range all.only(unix.SYS_MOUNT) {
			if options := s.text(4); strings.Contains(options, awkward) || s.text(2) == "overlay" && !generated.MatchString(options) {
				t.Errorf("options %q", options)
			}
		}
	})
}

func TestSourcesAndMountPointsAreOpenedWithoutFollowingSymlinks(t *testing.T) {
	withAndWithoutImage(t, func(t *testing.T, all steps) {
		const resolveField = 2 // of struct open_how
		for _, s := range all.only(unix.SYS_OPENAT2) {
			if (s.uses(0, plan.Root) || s.uses(0, plan.HostRoot)) && s.field(2, resolveField)&unix.RESOLVE_NO_SYMLINKS == 0 {
				t.Errorf("opening %s follows symlinks", s.text(1))
			}
		}
	})
}

func TestMountFlags(t *testing.T) {
	const readOnly, noSUID, noDev = unix.MOUNT_ATTR_RDONLY, unix.MOUNT_ATTR_NOSUID, unix.MOUNT_ATTR_NODEV
	withAndWithoutImage(t, func(t *testing.T, all steps) {
		// Guards and masks inherit nosuid and nodev from the mount that they copy.
		for name, want := range map[string]uint64{
			"/ro":             readOnly | noSUID | noDev,
			"/rw":             noSUID | noDev,
			"/dev/fuse":       noSUID,
			"/rw/.env":        readOnly,
			"/rw/.git":        readOnly,
			"/rw/.git/config": readOnly,
			"/rw/pinned":      0,
			awkward:           0,
		} {
			var got uint64
			for _, s := range all.mounting(t, name).only(unix.SYS_MOUNT_SETATTR) {
				got |= s.field(3, 0)
			}
			if got != want {
				t.Errorf("%s has the flags %#x, want %#x", name, got, want)
			}
		}
		const propagationField = 2 // of struct mount_attr
		for _, s := range all.only(unix.SYS_MOUNT_SETATTR) {
			if s.text(1) == skeleton+view.RunDir {
				if s.Args[2]&unix.AT_RECURSIVE != 0 {
					t.Error("the mounts beneath /run become writable with it")
				}
			} else if s.Args[2]&unix.AT_RECURSIVE == 0 || s.field(3, propagationField) != unix.MS_PRIVATE {
				t.Error("flags are set without covering submounts, or without making them private")
			}
		}

		lower := all[all.index(t, "open the lower layer", func(s step) bool { return s.uses(0, plan.HostRoot) && "/"+s.text(1) == awkward }):]
		if lower.only(unix.SYS_MOUNT_SETATTR)[0].field(3, 0)&readOnly == 0 {
			t.Error("an overlay's lower layer is writable")
		}
	})
}

func TestSystemDirectoriesAreReadOnlyBeforeThePivot(t *testing.T) {
	_, all := compile(t, "")
	usr := all.index(t, "mount /usr", func(s step) bool { return s.Call == unix.SYS_MOUNT && s.text(0) == "/usr" })
	restricted := all.index(t, "make the root read-only", func(s step) bool {
		return s.Call == unix.SYS_MOUNT_SETATTR && s.text(1) == skeleton && s.field(3, 0)&unix.MOUNT_ATTR_RDONLY != 0
	})
	if pivot := all.index(t, "pivot", calls(unix.SYS_PIVOT_ROOT)); usr > restricted || restricted > pivot {
		t.Errorf("/usr is mounted at step %d, made read-only at %d, and the pivot is at %d", usr, restricted, pivot)
	}
}

func TestSkeletonDoesNotChangeOnceItIsALayer(t *testing.T) {
	_, all := compile(t, imageDir)
	mounted := all.index(t, "mount the image", func(s step) bool { return s.tag == TagOverlay && s.text(1) == merged })
	for _, s := range all[mounted:].only(unix.SYS_MKDIRAT, unix.SYS_MKNODAT) {
		if strings.HasPrefix(s.text(1), skeleton+"/") {
			t.Errorf("%s is created in a mounted layer", s.text(1))
		}
	}
}

func TestOnlyOptionalNodesMayFail(t *testing.T) {
	withAndWithoutImage(t, func(t *testing.T, all steps) {
		_, nodes := sample()
		for _, n := range nodes {
			mounting := all.mounting(t, n.Path)
			var tolerated [2]uint64
			skipped := 0
			if n.Optional {
				tolerated[0], skipped = 1<<unix.ENOENT, len(mounting)-1
			}
			if find := mounting[0]; find.Tolerate != tolerated || int(find.Skip) != skipped {
				t.Errorf("%s tolerates %#x and skips %d steps, want %#x and %d", n.Path, find.Tolerate, find.Skip, tolerated, skipped)
			}
		}
		for _, s := range all {
			cache := s.tag == TagOverlay && strings.Contains(s.text(4), "/cache-")
			imageSys := s.Call == unix.SYS_OPENAT2 && s.text(1) == merged+view.SysDir
			if s.Tolerate != [2]uint64{} && !opensMountPoint(s) && !cache && !imageSys {
				t.Errorf("system call %d may fail unnoticed", s.Call)
			}
		}
	})
}

func TestTags(t *testing.T) {
	withAndWithoutImage(t, func(t *testing.T, all steps) {
		for i, s := range all {
			var want plan.Tag
			switch {
			case s.Call == unix.SYS_PIVOT_ROOT:
				want = TagPivotRoot
			case s.Call == unix.SYS_MOUNT && s.text(2) == "proc":
				want = TagMountProc
			case s.Call == unix.SYS_MOUNT && s.text(2) == "overlay":
				want = TagOverlay
			case s.Call == unix.SYS_OPENAT2 && s.uses(0, plan.HostRoot), s.Call == unix.SYS_OPEN_TREE && s.uses(0, source):
				want = TagOpenSource
			}
			if s.tag != want {
				t.Errorf("step %d has the tag %q, want %q", i, s.tag, want)
			}
		}
	})
}

func TestWorkGoesToTheUpperDirectoriesThatAreKept(t *testing.T) {
	tree, _ := compile(t, imageDir)
	kept := map[string]string{"/": stateDir + "/" + state.RootUpper, awkward: stateDir + "/" + state.WorkspaceUpper}
	if cache := tree.Uppers["/cache"]; !strings.HasPrefix(cache, stateDir+"/cache-") {
		t.Errorf("the cache's upper directory is %q", cache)
	}
	delete(tree.Uppers, "/cache")
	if !maps.Equal(tree.Uppers, kept) {
		t.Errorf("got %q, want %q", tree.Uppers, kept)
	}
}
