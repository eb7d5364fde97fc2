package hosts

import (
	"path/filepath"
	"syscall"
	"testing"
)

// gVisor returns a host that runs scripts under runsc, on a throwaway overlay of this
// machine's files.
func gVisor(t *testing.T) host {
	needHost(t, "gvisor")
	testdata, err := filepath.Abs("testdata")
	if err != nil {
		t.Fatal(err)
	}
	return func(t *testing.T, script string) string {
		t.Helper()
		cmd := command(t, tool("runsc/usr/bin/runsc"), "--root", t.TempDir(), "--ignore-cgroups", "--network=none", "do", "sh", "-c", prelude+script)
		cmd.Env = []string{"PATH=" + tool("bin") + ":/usr/bin:/bin", "HOME=" + t.TempDir(), "TESTDATA=" + testdata, "WORKSPACES=" + t.TempDir()}
		// runsc leaves a mount in its root directory.
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		return output(t, cmd)
	}
}

func TestGVisorIsRefusedByName(t *testing.T) {
	out := gVisor(t).steps(t, "fails readme", "fails readme with-options", "fails sandbox run -c true",
		"fails sandbox run --optional namespaces,landlock -c true", "fails sandbox doctor")
	t.Log(out[2])
	for _, text := range out {
		says(t, text, "gVisor")
	}
	t.Log(out[4])
	says(t, out[4], "as for namespaces", "for the cause above")
	omits(t, out[4], " enforced  ", "Sandboxes work here")
}

func TestGVisorRunsDisabled(t *testing.T) {
	out := gVisor(t).steps(t,
		recipe(t, disabledRecipe),
		"sandbox run --disabled -c 'exit 3' || echo status $?",
		"sandbox run --disabled --timeout 100ms -- sleep 600 || echo status $?",
	)
	says(t, out[0], made)
	says(t, out[1], "status 3")
	says(t, out[2], "status 124")
}
