package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	landlocklayer "github.com/sandbox/sandbox/internal/layer/landlock"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/landlock"
)

func needLabHost(t *testing.T, name string) {
	t.Helper()
	if os.Getenv("SANDBOX_LAB_HOST") != name {
		testenv.Lacks(t, "lab-host", "run the lab with -host "+name)
	}
}

// wantUnsupported checks that err says that the host lacks layer, for a reason
// that contains cause.
func wantUnsupported(t *testing.T, err error, layer sandbox.Layer, cause string) *sandbox.UnsupportedError {
	t.Helper()
	u, ok := errors.AsType[*sandbox.UnsupportedError](err)
	if !ok || !errors.Is(err, sandbox.ErrUnsupported) || !errors.Is(err, errors.ErrUnsupported) {
		t.Fatalf("got %.5000v, want an UnsupportedError", err)
	}
	if u.Layer != layer || !strings.Contains(fmt.Sprint(u.Cause), cause) {
		t.Errorf("the host lacks %q because %.5000v; want %q because %q", u.Layer, u.Cause, layer, cause)
	}
	return u
}

// wantHostLacks checks that New fails because the host lacks layer, that Probe gives
// the same cause and remedy, and that with Optional exactly the others are enforced.
func wantHostLacks(t *testing.T, layer sandbox.Layer, cause, remedy string, others ...sandbox.Layer) *sandbox.Sandbox {
	t.Helper()
	_, err := sandbox.New()
	if u := wantUnsupported(t, err, layer, cause); !strings.Contains(u.Remedy, remedy) || !strings.Contains(u.Remedy, "sandbox.Optional(") {
		t.Errorf("the remedy is %q, want %q and Optional in it", u.Remedy, remedy)
	}
	t.Log(err)
	probed, err := sandbox.Probe(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	sb, err := sandbox.New(sandbox.Optional(layer))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { sb.Close() })
	for _, report := range []sandbox.Report{probed, sb.Report()} {
		if r := report.Layer(layer); r.Enforced || !strings.Contains(r.Cause, cause) || !strings.Contains(r.Remedy, remedy) {
			t.Errorf("report: %+v", r)
		}
	}
	res := runScript(t, sb, "true")
	wantEnd(t, res, sandbox.Exited, 0)
	// The default process ceiling may add a cgroup.
	if got := slices.DeleteFunc(res.Layers, func(l sandbox.Layer) bool { return l == sandbox.Cgroup }); !slices.Equal(got, others) {
		t.Errorf("layers: %v, want %v", got, others)
	}
	return sb
}

// wantStillConfined shows that the remaining layers keep the caller's files out
// of reach.
func wantStillConfined(t *testing.T, sb *sandbox.Sandbox) {
	t.Helper()
	dir := makeTree(t, map[string]string{"private": "text"})
	unconfined := newSandbox(t, sandbox.Disabled())
	for _, script := range []string{`cat "$1/private"`, `echo >"$1/new"`} {
		wantRefused(t, sb, script, dir)
		output(t, unconfined, script, dir)
	}
	wantOutput(t, sb, "own", `echo own >"$HOME/file" && cat "$HOME/file"`)
}

func TestHostWithoutUserNamespaces(t *testing.T) {
	needLabHost(t, "no-userns")
	sb := wantHostLacks(t, sandbox.Namespaces, "user namespaces are switched off", "user.max_user_namespaces", sandbox.Landlock, sandbox.Seccomp)
	wantStillConfined(t, sb)
	if len(sb.Report().Layer(sandbox.Namespaces).Gaps) == 0 {
		t.Error("the report does not say what is lost")
	}
	// Optional lets a layer be dropped, but a hidden path that needs the layer is still
	// an error.
	dir := makeTree(t, map[string]string{"private": "text"})
	wantOutput(t, newSandbox(t, sandbox.Optional(sandbox.Namespaces), sandbox.WithWorkspace(dir)), "text", "cat private")
	_, err := sandbox.New(sandbox.Optional(sandbox.Namespaces), sandbox.WithWorkspace(dir), sandbox.WithHidden(dir+"/private"))
	if !errors.Is(err, sandbox.ErrConflict) {
		t.Errorf("a hidden path: %v", err)
	}
}

func TestHostWithoutLandlock(t *testing.T) {
	needLabHost(t, "no-landlock")
	wantStillConfined(t, wantHostLacks(t, sandbox.Landlock, "not switched on at boot", "lsm=", sandbox.Namespaces, sandbox.Seccomp))
}

func TestHostLandlockSaysWhatItsABILacks(t *testing.T) {
	report := newSandbox(t).Report().Layer(sandbox.Landlock)
	abi, err := landlocklayer.ABI()
	if err != nil {
		t.Fatal(err)
	}
	for series, want := range map[string]int{"6.1.": 2, "6.12.": 6} {
		if os.Getenv("SANDBOX_LAB") != "" && strings.HasPrefix(hostFile("/proc/sys/kernel/osrelease"), series) && abi != want {
			t.Errorf("Linux %sx has ABI %d, want %d", series, abi, want)
		}
	}
	for word, since := range map[string]int{"truncating": 3, "TCP": 4, "ioctls": 5, "signals": 6, "UDP": 10} {
		if named := strings.Contains(strings.Join(report.Gaps, "\n"), word); named != (abi < since) {
			t.Errorf("at ABI %d, %s is named: %v", abi, word, named)
		}
	}

	for since, option := range map[int]landlock.Option{4: landlock.ConnectTCP(443), abi: landlock.MinABI(abi), abi + 1: landlock.MinABI(abi + 1)} {
		sb, err := sandbox.New(sandbox.WithLandlock(option))
		if err == nil {
			sb.Close()
		}
		if abi < since {
			_ = wantUnsupported(t, err, sandbox.Landlock, fmt.Sprint("ABI ", abi))
		} else if err != nil {
			t.Errorf("asking ABI %d for what came with %d: %v", abi, since, err)
		}
	}
}

// ramfs cannot be idmapped, and New finds that out only by trying.
func TestHostWorkspaceWithoutIDMappedMounts(t *testing.T) {
	onOwnHost(t, ownHost{script: "mkdir /run/ramfs; mount -t ramfs ramfs /run/ramfs"}, func(t *testing.T) {
		sb := newSandbox(t, sandbox.WithWorkspace("/run/ramfs"))
		output(t, sb, "touch file")
		wantRefused(t, sb, "cat /etc/shadow")
		wantOwner(t, "/run/ramfs", "0:0")
	})
}
