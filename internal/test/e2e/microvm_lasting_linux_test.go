package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend/microvm/vmtest"
	"github.com/sandbox/sandbox/rootfs"
)

func (s overlaid) syncVM() {
	s.t.Helper()
	if err := s.Sync(s.t.Context()); err != nil {
		s.t.Fatal(err)
	}
}

func (s overlaid) applyVM(want string) error {
	s.t.Helper()
	changes := s.changed(want)
	defer changes.Close()
	return changes.Apply(s.t.Context())
}

func TestMicroVMSync(t *testing.T) {
	dir := makeTree(t, map[string]string{"saved": "old\n", "gone/f": "x", "both": "old\n", "mine": "old\n", "deleted": "old\n"})
	s := openOverlaid(t, microVM(t), sandbox.WithWorkspace(dir))
	startCounter(t, s.Session)
	s.prints("echo session >mine; cat saved gone/f", "old x")
	before := checkpointVM(t, s.Session)

	onHost(t, dir, `echo host >tmp; mv tmp saved; mkdir new; echo new >new/f; rm -r gone; echo SECRET >.env`)
	s.prints("cat saved", "old")
	s.syncVM()
	s.prints("cat saved new/f mine; test ! -e gone && ! grep -s SECRET .env", "host new session")
	wantCount(t, dialCounter(t, s.Session), 1)

	// A file that came by Sync can be edited, and one that was applied follows the host.
	s.prints("echo session >saved", "")
	if err := s.applyVM("modified mine, modified saved"); err != nil {
		t.Fatal(err)
	}
	onHost(t, dir, `echo host >mine`)
	applied := checkpointVM(t, s.Session)
	s.syncVM()
	s.prints("cat mine; echo again >saved", "host")
	if err := s.applyVM("modified saved"); err != nil {
		t.Fatal(err)
	}

	// Sync must not hide that both sides have changed a file.
	s.prints("echo session >both; echo session >deleted", "")
	onHost(t, dir, `echo host >both; rm deleted`)
	s.syncVM()
	s.prints("cat both", "session")
	conflict, ok := errors.AsType[*rootfs.ConflictError](s.applyVM("modified both, added deleted"))
	if !ok || fmt.Sprint(conflict.Paths) != "[both deleted]" {
		t.Errorf("conflicts: %v", conflict)
	}
	hostPrints(t, dir, "cat both mine saved; ls", "host host again both mine new saved")

	// A checkpoint knows what its guest has been sent, and what had been applied.
	fork := overlaid{Session: resumeVM(t, s.sb, applied), t: t}
	fork.syncVM()
	fork.prints("cat both mine saved", "host host again")
	fork.changed("").Close()
	if err := s.Restore(t.Context(), before); err != nil {
		t.Fatal(err)
	}
	s.syncVM()
	s.prints("cat saved new/f mine", "again new session")
}

func TestMicroVMSyncWithoutTheFirstRing(t *testing.T) {
	s := openSession(t, newSandbox(t, microVM(t), firstRingOff, sandbox.WithWorkspace(makeTree(t, nil))))
	if err := s.Sync(t.Context()); !errors.Is(err, sandbox.ErrConflict) {
		t.Errorf("got %v", err)
	}
}

func TestMicroVMForkInAnImage(t *testing.T) {
	root := makeTree(t, map[string]string{"bin/sh": "->busybox", "bin/cat": "->busybox", "app/main": "old\n"})
	onHost(t, root, `cp "$1" bin/ && chmod 755 .`, vmtest.Path(t, "root/bin/busybox"))
	s := openOverlaid(t, microVM(t), sandbox.WithOverlay(rootfs.Dir(root)), sandbox.WithWorkspace("/app", rootfs.InImage()))
	s.prints("echo new >main; echo root >/note", "")
	s.syncVM()
	cp := checkpointVM(t, s.Session)
	fork := overlaid{Session: resumeVM(t, s.sb, cp), t: t}
	fork.prints("cat main /note", "new root")
	fork.changed("modified main").Close()
	if _, err := newSandbox(t, microVM(t)).Resume(t.Context(), cp); !errors.Is(err, sandbox.ErrConflict) || !strings.Contains(err.Error(), "image") {
		t.Errorf("over another image: %v", err)
	}
}

func init() {
	roles["lasting microvm"] = func(args []string) error {
		ctx := context.Background()
		sb, err := sandbox.New(sandbox.WithMicroVM(vmtest.In(os.Getenv(vmtest.DirVar), firecracker.RestoreFile)), sandbox.WithWorkspace(args[0]))
		if err != nil {
			return err
		}
		s, err := sb.OpenAt(ctx, args[1])
		if err != nil {
			return err
		}
		if _, err := s.Run(ctx, sandbox.Shell(`echo one >f; echo home >~/h; sleep 3000 &`)); err != nil {
			return err
		}
		_, err = s.Run(ctx, sandbox.Cmd{Args: []string{"sh", "-c", "pidof sleep >/dev/null && echo ready; sleep 3000"}, Stdout: os.Stdout})
		return err
	}
}

func TestMicroVMLastingSession(t *testing.T) {
	dir, at := makeTree(t, map[string]string{"f": "old\n"}), filepath.Join(t.TempDir(), "session")
	sb := newSandbox(t, microVM(t), sandbox.WithWorkspace(dir))
	reopen := func() overlaid {
		t.Helper()
		s, err := sb.OpenAt(t.Context(), at)
		if err != nil {
			t.Fatal(err)
		}
		return overlaid{Session: s, t: t}
	}
	caller := roleOnHost("lasting microvm", dir, at)
	out, _ := caller.StdoutPipe()
	if err := caller.Start(); err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(out).ReadString('\n')
	_, errInUse := sb.OpenAt(t.Context(), at)
	_ = caller.Process.Kill()
	_ = caller.Wait()
	if line != "ready\n" || errInUse == nil {
		t.Fatalf("the caller said %q, and a second opening %v", line, errInUse)
	}

	s := reopen()
	s.prints("cat f ~/h; ! pidof sleep", "one home")
	cp := checkpointVM(t, s.Session)
	undo := filepath.Join(at, "checkpoints", "undo")
	if err := errors.Join(cp.Save(t.Context(), undo), cp.Close(), s.WriteFile(t.Context(), "f", []byte("two\n"), 0o644), s.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := newSandbox(t, microVM(t), sandbox.WithWorkspace(dir), sandbox.WithEnv("A=b")).OpenAt(t.Context(), at); !errors.Is(err, sandbox.ErrConflict) {
		t.Errorf("under another policy: %v", err)
	}

	s = reopen()
	if got, err := s.ReadFile(t.Context(), "f"); string(got) != "two\n" {
		t.Errorf("what was written before Close: %q, %v", got, err)
	}
	cp, err := sandbox.LoadCheckpoint(undo)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(s.Restore(t.Context(), cp), cp.Close(), s.applyVM("modified f"), s.Close()); err != nil {
		t.Fatal(err)
	}
	hostPrints(t, dir, "cat f", "one")
}
