package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/microvm/bundle"
	"github.com/sandbox/sandbox/internal/backend/microvm/netif"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/backend/native"
)

const (
	imageDir = proto.OwnDir + "/image"
	stateDir = proto.OwnDir + "/state"

	rootDisk, ownDisk = "/dev/vda", "/dev/vdb"
)

// Init boots the guest and serves the host. It returns only on failure.
func Init() error {
	// A garbage collection touches pages that a clone would then have to fault in.
	debug.SetGCPercent(400)
	if err := boot(); err != nil {
		return err
	}
	disk, err := os.OpenRoot("/")
	if err != nil {
		return err
	}
	// Listening comes last: the host takes it to mean that the boot is over.
	l, err := vsock.ListenContextID(unix.VMADDR_CID_ANY, proto.Port, nil)
	if err != nil {
		return err
	}
	server := new(proto.Server)
	server.Guest = &guest{engines: map[string]*native.Engine{}, disk: disk, watch: backend.Watch{Denied: server.Denied}}
	return server.Serve(l)
}

// Halt ends the VMM. Exiting would too, but by a panic whose trace pushes the
// real cause off the console's tail.
func Halt() {
	_ = unix.IoctlSetInt(unix.Stderr, unix.TCSBRK, 1) // waits for the console
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

func boot() error {
	unix.Umask(0o022)
	if err := loadModules("/" + bundle.ModulesDir); err != nil {
		return err
	}
	const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	var s steps
	s.mount("devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, "")
	// Nothing on this disk outlives the guest, so nothing is done to protect it.
	s.mount(ownDisk, "/disk", "ext4", unix.MS_NOATIME|unix.MS_NODEV, "noinit_itable,nobarrier,noauto_da_alloc,no_prefetch_block_bitmaps")
	s.mount("/dev", "/disk/dev", "", unix.MS_MOVE, "")
	// pivot_root, which sandboxes need, refuses to leave an initramfs.
	s.enter("/disk")
	s.mount("proc", "/proc", "proc", inert, "")
	s.mount("sysfs", "/sys", "sysfs", inert, "")
	// The option makes it quicker to move a process between cgroups, since Linux 6.0.
	s.mountPreferring("cgroup2", "/sys/fs/cgroup", "cgroup2", inert, "favordynmods")
	s.mount("devpts", "/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "ptmxmode=0666")
	s.mount(rootDisk, imageDir, "erofs", unix.MS_RDONLY|unix.MS_NODEV, "")
	s.do("make "+stateDir, func() error { return os.Mkdir(stateDir, 0o755) })
	s.do("set up the network", func() error { return netif.SetUpGuest(os.Getenv(netif.Variable) != "") })
	s.do("open the low ports", func() error {
		return os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	})
	// The kernel's default of 4,096 is too few for a large build.
	s.do("raise the limit on open files", func() error {
		return unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1024, Max: 1 << 19})
	})
	return s.err
}

func loadModules(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		err = unix.FinitModule(int(f.Fd()), "", 0)
		f.Close()
		if err != nil {
			return fmt.Errorf("load the module %s: %w", entry.Name(), err)
		}
		_ = os.Remove(path) // it takes up memory
	}
	return nil
}

// steps runs a series of actions, and skips the rest once one has failed.
type steps struct{ err error }

func (s *steps) do(what string, f func() error) {
	if s.err != nil {
		return
	}
	if err := f(); err != nil {
		s.err = fmt.Errorf("%s: %w", what, err)
	}
}

func (s *steps) mount(source, target, kind string, flags uintptr, options string) {
	s.do(fmt.Sprintf("mount %s %s on %s", kind, source, target), func() error {
		if err := os.MkdirAll(target, 0o755); err != nil {
			return err
		}
		return unix.Mount(source, target, kind, flags, options)
	})
}

// mountPreferring is mount with options that only make things faster. It leaves them out on a
// kernel that does not know them.
func (s *steps) mountPreferring(source, target, kind string, flags uintptr, options string) {
	if s.err != nil {
		return
	}
	s.mount(source, target, kind, flags, options)
	if errors.Is(s.err, unix.EINVAL) {
		s.err = nil
		s.mount(source, target, kind, flags, "")
	}
}

// enter makes the mount at dir the whole process's root.
func (s *steps) enter(dir string) {
	s.do("enter "+dir, func() error { return unix.Chdir(dir) })
	s.do("move "+dir+" to the root", func() error { return unix.Mount(".", "/", "", unix.MS_MOVE, "") })
	s.do("change the root", func() error { return unix.Chroot(".") })
}
