package guest

import (
	"errors"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

// To this kernel's tmpfs, favordynmods is as unknown as it is to cgroup2 before Linux 6.0.
func TestBootGoesOnWithoutAnUnknownOption(t *testing.T) {
	testenv.Root(t)
	dir := t.TempDir()
	var strict, lenient steps
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // for good, so that the namespace ends with this goroutine
		strict.do("make a mount namespace", func() error { return unix.Unshare(unix.CLONE_NEWNS) })
		strict.do("make it private", func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") })
		lenient = strict
		strict.mount("tmpfs", dir, "tmpfs", 0, "favordynmods")
		lenient.mountPreferring("tmpfs", dir, "tmpfs", 0, "favordynmods")
		lenient.do("find the mount", func() error { return unix.Unmount(dir, 0) })
	}()
	<-done
	if !errors.Is(strict.err, unix.EINVAL) || lenient.err != nil {
		t.Errorf("with the option required: %v; preferred: %v", strict.err, lenient.err)
	}
}
