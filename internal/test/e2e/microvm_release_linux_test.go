package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/backend/conformance"
	"github.com/sandbox/sandbox/internal/backend/microvm/vmtest"
	"github.com/sandbox/sandbox/seccomp"
)

// The bundle and its guest program were built by commit 3a2d231.
func TestMicroVMReleasedGuest(t *testing.T) {
	vm := sandbox.WithMicroVM(vmtest.Released(t))
	t.Run("conformance", func(t *testing.T) {
		conformance.Run(t, conformance.Backend{
			Options: options{vm}, VirtualMachine: true, NoHistory: true, NoDirectoryRename: true, NoLongScript: true, EarlierGuest: true,
		})
	})
	t.Run("workspace", func(t *testing.T) { checkVMWorkspace(t, vm) })
	t.Run("first ring", func(t *testing.T) { checkFirstRing(t, vm) })

	t.Run("profile and Save", func(t *testing.T) {
		s := openSession(t, newSandbox(t, vm, sandbox.WithSeccomp(seccomp.Default().Deny("uname"))))
		res := runScript(t, s, `echo kept >/etc/note; uname`)
		if len(res.Denials) != 1 || res.Denials[0].Name != "uname" {
			t.Errorf("denials: %+v", res.Denials)
		}
		saved, err := s.Save(t.Context(), t.TempDir()+"/saved")
		if err != nil {
			t.Fatal(err)
		}
		wantOutput(t, newSandbox(t, sandbox.WithOverlay(saved)), "kept", `cat /etc/note`)
	})

	t.Run("history", func(t *testing.T) {
		sb := newSandbox(t, vm, sandbox.WithWorkspace(t.TempDir()))
		s := openSession(t, sb)
		_, errCheckpoint := s.Checkpoint(t.Context())
		_, errOpenAt := sb.OpenAt(t.Context(), t.TempDir())
		for _, err := range []error{errCheckpoint, errOpenAt, s.Sync(t.Context())} {
			if !errors.Is(err, sandbox.ErrConflict) || !strings.Contains(err.Error(), "sandbox vm build") {
				t.Errorf("got %v", err)
			}
		}
		wantOutput(t, s, "usable", `echo usable`)
	})

	t.Run("egress", func(t *testing.T) {
		allowed, other := serveOnePort(t), serveOnePort(t)
		s := openSession(t, newSandbox(t, vm, onePort(allowed)))
		wantOutput(t, s, "served", fetch, fmt.Sprint(allowed))
		res := runScript(t, s, fetch, fmt.Sprint(other))
		denied := slices.ContainsFunc(res.Denials, func(d sandbox.Denial) bool { return d.Kind == sandbox.DeniedHost })
		if res.ExitCode == 0 || !denied {
			t.Errorf("another port: %q, with denials %+v", res.Stdout, res.Denials)
		}
	})
}

// The later host is this module, built with a higher protocol version and extra
// fields in the spec. The released guest would silently ignore those fields, so the
// host must refuse to send them.
func TestMicroVMReleasedGuestWithLaterHost(t *testing.T) {
	vm := vmtest.Released(t)
	out, err := exec.Command(vmtest.Path(t, "later-host"), vm.Bundle, vm.CacheDir).CombinedOutput()
	want := regexp.MustCompile("^ran\nunset: <nil>\n" +
		"spec: new: .* WithLater needs a guest of protocol .*`sandbox vm build`\n" +
		"grant: new: .* WithLaterGrant needs a guest of protocol .*`sandbox vm build`\n$")
	if err != nil || !want.Match(out) {
		t.Errorf("%v: %s", err, out)
	}
}
