package client

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func start(t *testing.T) *Helper {
	t.Helper()
	h, err := Start(t.Context(), Config{Warden: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(h.Close)
	return h
}

func TestFailureNamesItsStep(t *testing.T) {
	var p plan.Plan
	skipped := p.Call("tolerated", unix.SYS_CHDIR, p.String("/no/such")).Tolerate(unix.ENOENT)
	p.Call("skipped", unix.SYS_CHDIR, p.String("/no/such"))
	skipped.SkipToHere()
	p.Call("enter a file", unix.SYS_CHDIR, p.String(os.DevNull))
	_, err := start(t).Run(t.Context(), &p)
	if !errors.Is(err, unix.ENOTDIR) || !strings.HasPrefix(err.Error(), "enter a file: ") {
		t.Fatalf("got %v", err)
	}
}

func TestFailedVitalPlanStopsTheNext(t *testing.T) {
	h, mark := start(t), t.TempDir()+"/mark"
	var first, second plan.Plan
	first.Vital()
	first.Call("fail", unix.SYS_CHDIR, first.String("/no/such"))
	second.Call("mark", unix.SYS_MKDIRAT, plan.CWD, second.String(mark), plan.Int(0o700))
	if _, err := h.Send(t.Context(), wire.Run, &first); err != nil {
		t.Fatal(err)
	}
	if _, err := h.Run(t.Context(), &second); !errors.Is(err, ErrHelperGone) {
		t.Errorf("second plan: %v", err)
	}
	if _, err := os.Stat(mark); err == nil {
		t.Error("the second plan ran")
	}
}

func TestManyFilesAndMuchData(t *testing.T) {
	f, err := os.Create(t.TempDir() + "/f")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	const files, size = 3 * wire.FilesPerSend, 1000
	var p plan.Plan
	for range files {
		p.Write("write", p.File(f), make([]byte, size))
	}
	if _, err := start(t).Do(t.Context(), wire.RunInChild, &p); err != nil {
		t.Fatal(err)
	}
	if info, _ := f.Stat(); info.Size() != files*size {
		t.Errorf("wrote %d bytes", info.Size())
	}
}

func TestSpawnReportsExit(t *testing.T) {
	var p plan.Plan
	p.Call("exec", unix.SYS_EXECVE, p.String("/bin/sh"), p.Strings([]string{"sh", "-c", "exit 7"}), p.Strings(nil))
	r, err := start(t).Send(t.Context(), wire.Spawn, &p)
	if err != nil {
		t.Fatal(err)
	}
	end, err := r.Exit()
	if code := unix.WaitStatus(end.Status).ExitStatus(); err != nil || code != 7 {
		t.Fatalf("exit %d, %v", code, err)
	}
}

// One more import could let an importer's init run again in every helper.
func TestHelperImportsArePinned(t *testing.T) {
	const module = "github.com/sandbox/sandbox/internal/"
	out, err := exec.Command(testenv.Program(t, "go"), "list", "-f", `{{join .Imports " "}}`, module+"helper", module+"helper/wire").Output()
	if err != nil {
		t.Fatal(err)
	}
	if got, want := strings.Fields(string(out)), []string{module + "helper/wire", "runtime", "syscall", "unsafe"}; !slices.Equal(got, want) {
		t.Errorf("imports %v, want %v", got, want)
	}
}

func TestFailureCarriesItsStepsTag(t *testing.T) {
	h := start(t)
	for _, kind := range []wire.Kind{wire.Run, wire.RunInChild, wire.Spawn} {
		var p plan.Plan
		p.Call("succeed", unix.SYS_GETPID).Tagged("before")
		p.Call("enter a file", unix.SYS_CHDIR, p.String(os.DevNull)).Tagged("failing")
		p.Call("never run", unix.SYS_GETPID).Tagged("after")
		_, err := h.Do(t.Context(), kind, &p)
		failed, ok := errors.AsType[*StepError](err)
		want := StepError{Name: plan.Name{Label: "enter a file", Tag: "failing"}, Errno: unix.ENOTDIR}
		if !ok || *failed != want {
			t.Errorf("kind %d: got %#v, want %#v", kind, err, want)
		}
	}
}
