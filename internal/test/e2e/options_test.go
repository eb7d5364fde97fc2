package e2e

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/landlock"
	"github.com/sandbox/sandbox/namespaces"
	"github.com/sandbox/sandbox/rootfs"
)

type options = []sandbox.Option

func TestBadOptionsAreNamed(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing")
	program, _ := os.Executable()
	for want, opt := range map[string]sandbox.Option{
		"workspace: ":           sandbox.WithWorkspace(missing),
		program + " is not a ":  sandbox.WithWorkspace(program),
		missing:                 sandbox.WithReadOnly(missing),
		"path is empty":         sandbox.WithReadWrite(""),
		"holds a NUL":           sandbox.WithHidden("a\x00b"),
		`unknown layer "selinx`: sandbox.Without("selinx"),
		"WithTimeout: ":         sandbox.WithTimeout(-time.Second),
		"WithPool: ":            sandbox.WithPool(-1),
		"WithOutputLimit: ":     sandbox.WithOutputLimit(0),
		"WithDiskLimit: ":       sandbox.WithDiskLimit(512),
		"has no name":           sandbox.WithEnv("=x"),
		`value of "K" holds`:    sandbox.WithEnv("K=a\x00"),
		`rootfs.At("app")`:      sandbox.WithWorkspace(".", rootfs.At("app")),
		"host name":             sandbox.WithNamespaces(namespaces.Hostname("a\nb")),
		"names no port":         sandbox.WithLandlock(landlock.ConnectTCP()),
		"WithCgroup: ":          sandbox.WithCgroup(cgroup.Limits{Memory: -1}),
		"an option is nil":      nil,
	} {
		if _, err := sandbox.New(opt); err == nil || !strings.HasPrefix(err.Error(), "sandbox: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
}

func TestConflicts(t *testing.T) {
	dir := t.TempDir()
	sub := filepath.Join(dir, "sub")
	if err := os.Mkdir(sub, 0o755); err != nil {
		t.Fatal(err)
	}
	work, cow := sandbox.WithWorkspace(dir), sandbox.WithWorkspace(dir, rootfs.CopyOnWrite())
	img, bare := sandbox.WithOverlay(rootfs.Dir(dir)), sandbox.Without(sandbox.Namespaces)
	secret := sandbox.WithEgressPolicy(egress.Policy{Allow: []string{"a.test"}, Secrets: []egress.Secret{egress.NewSecret("K", "hunter2hunter2", "a.test")}})
	cases := map[string]options{
		"optional overlay":           {sandbox.Optional(sandbox.Overlay)},
		"disabled image":             {sandbox.Disabled(), img},
		"disabled copy-on-write":     {cow, sandbox.Disabled()},
		"disabled secret":            {secret, sandbox.Disabled()},
		"copy-on-write, no overlay":  {sandbox.Without(sandbox.Overlay), cow},
		"two workspaces":             {work, work},
		"read-only and writable":     {sandbox.WithReadOnly(dir), sandbox.WithReadWrite(dir)},
		"hidden workspace":           {work, sandbox.WithHidden(dir)},
		"host network and a policy":  {sandbox.WithHostNetwork(), secret},
		"workspace in no image":      {sandbox.WithWorkspace("/app", rootfs.InImage())},
		"copy-on-write and for real": {cow, sandbox.WithReadWrite(dir)},
	}
	if runtime.GOOS == "linux" {
		lenient := sandbox.Optional(sandbox.Landlock, sandbox.Seccomp)
		cases["no namespaces, hidden inside"] = options{bare, lenient, work, sandbox.WithHidden(sub + "/not yet")}
		cases["no namespaces, read-only inside"] = options{bare, lenient, work, sandbox.WithReadOnly(sub)}
		cases["no namespaces, image"] = options{bare, lenient, img}
		cases["copy-on-write with nothing confining"] = options{bare, sandbox.Without(sandbox.Landlock), cow}
		cases["no namespaces, moved"] = options{bare, lenient, sandbox.WithWorkspace(dir, rootfs.At("/app"))}
		cases["nothing to hide with"] = options{sandbox.Without(sandbox.Namespaces, sandbox.Landlock), lenient, sandbox.WithHidden(dir)}
	}
	for name, opts := range cases {
		if _, err := sandbox.New(opts...); !errors.Is(err, sandbox.ErrConflict) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestBadCommandsAreNamed(t *testing.T) {
	sb, err := sandbox.New(sandbox.Disabled())
	if err != nil {
		t.Fatal(err)
	}
	args := []string{"true"}
	for want, cmd := range map[string]sandbox.Cmd{
		"Args is empty":    {},
		"names no program": sandbox.Command(""),
		"Args[1]":          sandbox.Command("echo", "a\x00b"),
		"not KEY=VALUE":    {Args: args, Env: []string{"KEY"}},
		"Cmd.Dir":          {Args: args, Dir: "\x00"},
		"Cmd.Timeout":      {Args: args, Timeout: -1},
		"Cmd.Grace":        {Args: args, Grace: -1},
		"MergeOutput":      {Args: args, MergeOutput: true, Stderr: io.Discard},
	} {
		if res, err := sb.Run(t.Context(), cmd); res != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
	for range 2 {
		if err := sb.Close(); err != nil {
			t.Error(err)
		}
	}
	if _, err := sb.Run(t.Context(), sandbox.Cmd{Args: args}); !errors.Is(err, sandbox.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}
