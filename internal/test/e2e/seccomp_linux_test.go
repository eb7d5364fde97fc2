package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/seccomp"
)

// oddPersonality makes one call that the default profile refuses, and that needs
// no privilege.
const oddPersonality = `setarch "$(uname -m)" --read-implies-exec true`

// filtered runs a script under seccomp, and under those other layers that this host
// has.
func filtered(t *testing.T, script string, opts ...sandbox.Option) *sandbox.Result {
	t.Helper()
	sb, err := sandbox.New(append(opts, sandbox.WithEnv("LC_ALL=C"), sandbox.Optional(sandbox.Namespaces, sandbox.Landlock))...)
	if err != nil {
		t.Fatal(err)
	}
	defer sb.Close()
	res, err := sb.Run(t.Context(), sandbox.Shell(script))
	if err != nil {
		t.Fatal(err)
	}
	return res
}

func denialsOfKind(res *sandbox.Result, kind sandbox.DenialKind) []sandbox.Denial {
	return slices.DeleteFunc(slices.Clone(res.Denials), func(d sandbox.Denial) bool { return d.Kind != kind })
}

// mkdirProfile writes a Docker profile under which mkdir fails with an errno.
func mkdirProfile(t *testing.T, path, errno string) string {
	t.Helper()
	text := `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
		{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": ` + errno + `}]}`
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestSeccompNamesARefusalAndItsRemedyWorks(t *testing.T) {
	testenv.Program(t, "setarch")
	if res := filtered(t, oddPersonality, sandbox.Without(sandbox.Seccomp)); res.ExitCode != 0 {
		testenv.Lacks(t, "unfiltered-calls", string(res.Stderr))
	}
	for _, profile := range []seccomp.Profile{seccomp.Default(), seccomp.Docker()} {
		res := filtered(t, oddPersonality, sandbox.WithSeccomp(profile))
		if res.ExitCode == 0 || len(res.Denials) != 1 || !slices.Equal(res.Denials[0].Flag, []string{"--allow-syscall", "personality"}) {
			t.Errorf("%v: exit %d, denials %v", profile, res.ExitCode, res.Denials)
		}
		res = filtered(t, oddPersonality, sandbox.WithSeccomp(profile.Allow("personality")))
		if res.ExitCode != 0 || len(res.Denials) != 0 {
			t.Errorf("%v, allowed: %v", profile, res.Err())
		}
	}
}

func TestSeccompProfiles(t *testing.T) {
	custom, err := seccomp.Load(mkdirProfile(t, filepath.Join(t.TempDir(), "p.json"), "30"))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		profile seccomp.Profile
		stderr  string
	}{
		{seccomp.Default(), ""},
		{seccomp.Default().Deny("mkdir", "mkdirat"), "Operation not permitted"},
		{custom, "Read-only file system"},
		{custom.Allow("mkdir", "mkdirat"), ""},
	} {
		res := filtered(t, "mkdir ~/d", sandbox.WithSeccomp(c.profile))
		refused := c.stderr != ""
		if res.ExitCode != 0 != refused || len(res.Denials) == 1 != refused || !strings.Contains(string(res.Stderr), c.stderr) {
			t.Errorf("%v: exit %d, %q, denials %v", c.profile, res.ExitCode, res.Stderr, res.Denials)
		}
	}
}

func TestSeccompUnknownNameIsAnError(t *testing.T) {
	_, err := sandbox.New(sandbox.WithSeccomp(seccomp.Default().Deny("ptrcae")), sandbox.Optional(sandbox.Namespaces, sandbox.Landlock, sandbox.Seccomp))
	if err == nil || !strings.Contains(err.Error(), "ptrcae") {
		t.Errorf("got %v, want an error that names it", err)
	}
}

func TestSeccompDenialsBelongToTheirCommand(t *testing.T) {
	sb, err := sandbox.New(sandbox.WithSeccomp(seccomp.Default().Deny("mkdir", "mkdirat")), sandbox.Optional(sandbox.Namespaces, sandbox.Landlock))
	if err != nil {
		t.Fatal(err)
	}
	defer sb.Close()
	s, err := sb.Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	res, err := s.Run(t.Context(), sandbox.Shell("mkdir ~/a ~/b ~/c"))
	if err != nil || len(res.Denials) != 1 || res.Denials[0].Count != 3 {
		t.Fatalf("got %+v, %v; want one denial, three times", res, err)
	}
	res, err = s.Run(t.Context(), sandbox.Shell("true"))
	if err != nil || len(res.Denials) != 0 {
		t.Errorf("the next command: got %+v, %v", res, err)
	}
}

func TestSeccompProfileFromTheVariable(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("SANDBOX_DISABLE", "")
	t.Setenv("SANDBOX_SECCOMP_PROFILE", mkdirProfile(t, filepath.Join(dir, "p.json"), "30"))
	if res := filtered(t, "mkdir ~/d"); res.ExitCode != 0 {
		t.Errorf("without FromEnv: %v", res.Err())
	}
	if res := filtered(t, "mkdir ~/d", sandbox.FromEnv()); !strings.Contains(string(res.Stderr), "Read-only file system") {
		t.Errorf("with FromEnv: exit %d, %q", res.ExitCode, res.Stderr)
	}
	for _, path := range []string{"", "/dev/null", filepath.Join(dir, "missing.json")} {
		t.Setenv("SANDBOX_SECCOMP_PROFILE", path)
		_, err := sandbox.New(sandbox.FromEnv(), sandbox.Optional(sandbox.Seccomp))
		if err == nil || !strings.Contains(err.Error(), "SANDBOX_SECCOMP_PROFILE") {
			t.Errorf("with %q: got %v, want an error that names the variable", path, err)
		}
	}
}

// The test runs itself again from a copy of its binary, in a directory that it may
// write.
func TestSeccompProfileBesideTheExecutable(t *testing.T) {
	const wantVar = "SANDBOX_TEST_MKDIR_ERROR"
	if want := os.Getenv(wantVar); want != "" {
		if res := filtered(t, "mkdir ~/d", sandbox.FromEnv()); !strings.Contains(string(res.Stderr), want) {
			t.Errorf("got %q, want %q", res.Stderr, want)
		}
		return
	}
	testenv.Heavy(t)
	dir := t.TempDir()
	binary, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "test"), binary, 0o755); err != nil {
		t.Fatal(err)
	}
	mkdirProfile(t, filepath.Join(dir, "seccomp-default.json"), "30")
	named := mkdirProfile(t, filepath.Join(dir, "named.json"), "28")
	for _, env := range [][]string{
		{wantVar + "=Read-only file system"},
		{wantVar + "=No space left", "SANDBOX_SECCOMP_PROFILE=" + named},
	} {
		cmd := exec.CommandContext(t.Context(), filepath.Join(dir, "test"), "-test.run=^"+t.Name()+"$")
		cmd.Env = append(env, "PATH="+os.Getenv("PATH"))
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v: %v\n%s", env, err, out)
		}
	}
}

func TestExplainSuggestsGrantsThatWork(t *testing.T) {
	top, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"data/in", "out/old", "tools/tool", "ws/main", "home/.ssh/id_ed25519"} {
		if err := os.MkdirAll(filepath.Dir(top+"/"+name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(top+"/"+name, []byte("#!/bin/sh\n"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("HOME", top+"/home")
	const script = `status=0
		cat ../data/in main || status=1
		echo new > ../out/new || status=1
		env ../tools/tool || status=1
		cat "$TOP/home/.ssh/id_ed25519" "$TOP/nowhere"
		exit $status`
	opts := []sandbox.Option{sandbox.WithWorkspace(top + "/ws"), sandbox.WithEnv("TOP=" + top)}

	plain := filtered(t, script, opts...)
	if !slices.Contains(plain.Layers, sandbox.Namespaces) && !slices.Contains(plain.Layers, sandbox.Landlock) {
		testenv.Lacks(t, "landlock", "no layer here confines files")
	}
	if plain.ExitCode == 0 || len(denialsOfKind(plain, sandbox.DeniedPath)) > 0 {
		t.Fatalf("without explain: exit %d, denials %v", plain.ExitCode, plain.Denials)
	}
	opts = append(opts, sandbox.WithExplain())
	res := filtered(t, script, opts...)
	if res.ExitCode != plain.ExitCode || string(res.Stdout) != string(plain.Stdout) {
		t.Errorf("explain changed the result: exit %d, %q", res.ExitCode, res.Stdout)
	}
	var got []string
	for _, d := range denialsOfKind(res, sandbox.DeniedPath) {
		switch {
		case len(d.Flag) == 2 && d.Flag[0] == "--ro":
			opts = append(opts, sandbox.WithReadOnly(d.Flag[1]))
		case len(d.Flag) == 2 && d.Flag[0] == "--rw":
			opts = append(opts, sandbox.WithReadWrite(d.Flag[1]))
		case strings.Contains(d.Detail, "credential"):
			d.Flag = append(d.Flag, "credential", d.Name)
		}
		got = append(got, strings.ReplaceAll(strings.Join(d.Flag, " "), top+"/", ""))
	}
	if want := []string{"--ro data", "--rw out", "--ro tools", "credential home/.ssh"}; !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q; denials %v", got, want, res.Denials)
	}
	res = filtered(t, script, opts...)
	if res.ExitCode != 0 || len(denialsOfKind(res, sandbox.DeniedPath)) != 1 {
		t.Errorf("with the suggested grants: exit %d, %q, denials %v", res.ExitCode, res.Stderr, res.Denials)
	}
}
