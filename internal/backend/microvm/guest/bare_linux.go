package guest

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/backend/native"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
)

const (
	bareRoot       = stateDir + "/root"
	workspaceLower = stateDir + "/workspace"
)

// bare is a session whose commands run as the guest's root, confined only by the VM.
type bare struct{ backend.Session }

func (bare) Changes(ctx context.Context, skipIgnored bool) (*changes.Set, error) {
	return changes.Scan(ctx, changes.Source{Upper: workspaceLower + ".upper", Lower: workspaceLower, Temp: stateDir, SkipIgnored: skipIgnored})
}

func (bare) Save(context.Context, image.Destination) (image.Image, error) {
	return image.Image{}, spec.Conflict("that needs the namespace layer")
}

// openBare makes the image the whole guest's root, so it works only once.
func openBare(ctx context.Context, setup *proto.Setup) (backend.Session, error) {
	policy := setup.Spec
	var s steps
	s.overlay(imageDir, bareRoot, bareRoot)
	for _, dir := range []string{"/proc", "/sys", "/dev", proto.OwnDir} {
		s.bind(dir, dir, 0)
	}
	s.mount("tmpfs", bareRoot+"/dev/shm", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "")
	for _, g := range slices.SortedFunc(slices.Values(policy.Grants), func(a, b spec.Grant) int { return strings.Compare(a.Path, b.Path) }) {
		if g.Access == spec.ReadOnly {
			s.bind(g.Path, g.Path, unix.MS_RDONLY)
		}
	}
	workdir := cmp.Or(setup.Image.WorkingDir, "/")
	if w := policy.Workspace; w != nil {
		source := w.Dir
		workdir = w.At
		if w.InImage {
			source, workdir = imageDir+w.Dir, w.Dir
		}
		// The bind keeps the path out of the overlay's options.
		s.bind(source, workspaceLower, 0)
		s.overlay(bareRoot+workspaceLower, workspaceLower, bareRoot+workdir)
	}
	s.do("enter the image", func() error { return unix.Chroot(bareRoot) })
	s.do("make "+workdir, func() error { return os.MkdirAll(workdir, 0o755) })
	for name, content := range setup.Files {
		s.do("write "+name, func() error {
			_ = os.Remove(name) // it may be a symlink
			return writeFile(name, content)
		})
	}
	s.do("trust the gateway", trustGateway)
	s.do("set the host name", func() error { return unix.Sethostname([]byte(cmp.Or(policy.Namespaces.Hostname, "sandbox"))) })
	if s.err != nil {
		return nil, s.err
	}
	policy.Env = spec.MergeEnv([]string{"PATH=" + view.DefaultPath, "HOME=/root", "USER=root"}, setup.Image.Env, policy.Env)
	policy.Disabled, policy.Workspace, policy.Grants = true, nil, nil
	// The engine lasts as long as the guest.
	e, err := native.New(ctx, native.Config{Config: backend.Config{Spec: policy}})
	if err != nil {
		return nil, err
	}
	session, err := e.Open(ctx, backend.Request{Env: policy.Env, Dir: workdir, Once: setup.Once})
	return bare{session}, err
}

func writeFile(name string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	return os.WriteFile(name, content, 0o644)
}

// overlay mounts an overlay at target, with its upper and work directories beside name.
func (s *steps) overlay(lower, name, target string) {
	for _, dir := range []string{name + ".upper", name + ".work"} {
		s.do("make "+dir, func() error { return os.Mkdir(dir, 0o755) })
	}
	s.mount("overlay", target, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%[2]s.upper,workdir=%[2]s.work,userxattr,volatile", lower, name))
}

// bind shows a file or directory at target in the new root.
func (s *steps) bind(source, target string, flags uintptr) {
	target = bareRoot + target
	s.do("show "+source, func() error {
		info, err := os.Stat(source)
		switch {
		case err != nil:
		case info.IsDir():
			err = os.MkdirAll(target, 0o755)
		default:
			if _, missing := os.Stat(target); missing != nil {
				err = writeFile(target, nil)
			}
		}
		if err == nil {
			err = unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
		}
		if err == nil && flags != 0 {
			err = unix.Mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|flags, "")
		}
		return err
	})
}
