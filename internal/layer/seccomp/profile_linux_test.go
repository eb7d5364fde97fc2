package seccomp

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	moby "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandbox/sandbox/internal/spec"
)

func dockerJSON(t testing.TB) []byte {
	t.Helper()
	text, err := json.Marshal(moby.DefaultProfile())
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func sameProgram(t testing.TB, p, q spec.Profile) bool {
	t.Helper()
	return bytes.Equal(compile(t, p, Options{}).Bytes(), compile(t, q, Options{}).Bytes())
}

func TestAllowAndDeny(t *testing.T) {
	base := spec.Profile{}.Allow("ptrace", "socket", "chown32").Deny("mkdirat", "clone3")
	first, second := base.Deny("ptrace"), base.Allow("mkdirat")
	verdicts(t, base, Options{}, []expect{
		{"ptrace", args{}, actAllow}, {"socket", args{17}, actAllow}, {"mkdirat", args{}, actEPERM}, {"clone3", args{}, actENOSYS},
	})
	verdicts(t, first, Options{}, []expect{{"ptrace", args{}, actEPERM}, {"mkdirat", args{}, actEPERM}})
	verdicts(t, second, Options{}, []expect{{"ptrace", args{}, actAllow}, {"mkdirat", args{}, actAllow}})
	verdicts(t, Docker().Deny("ptrace").Allow("listns"), Options{}, []expect{{"ptrace", args{}, actEPERM}, {"listns", args{}, actAllow}})
}

func TestJSONRoundTrip(t *testing.T) {
	for _, p := range []spec.Profile{{}, Docker().Deny("ptrace"), mustParse(t, string(dockerJSON(t))).Allow("bpf"), spec.Profile{}.WithLibseccomp()} {
		text, err := json.Marshal(p)
		if err != nil {
			t.Fatal(err)
		}
		var q spec.Profile
		if err := json.Unmarshal(text, &q); err != nil {
			t.Fatal(err)
		}
		if p.String() != q.String() || !p.Data().Libseccomp && !sameProgram(t, p, q) {
			t.Errorf("%v came back as %v", p, q)
		}
	}
}

func TestDockersFileIsDockersDefault(t *testing.T) {
	var text bytes.Buffer
	if err := json.Indent(&text, dockerJSON(t), "", "\t"); err != nil {
		t.Fatal(err)
	}
	if !sameProgram(t, Docker(), mustParse(t, "\ufeff"+strings.ReplaceAll(text.String(), "\n", "\r\n"))) {
		t.Error("the programs differ")
	}
}

const conditional = `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
	{"name": "read", "action": "SCMP_ACT_ERRNO", "includes": {"arches": ["amd64", "arm64"]}},
	{"name": "write", "action": "SCMP_ACT_ERRNO", "includes": {"arches": ["s390x"]}},
	{"name": "close", "action": "SCMP_ACT_ERRNO", "excludes": {"arches": ["amd64", "arm64"]}},
	{"name": "dup", "action": "SCMP_ACT_ERRNO", "includes": {"caps": ["CAP_SYS_ADMIN"]}},
	{"name": "dup3", "action": "SCMP_ACT_ERRNO", "excludes": {"caps": ["CAP_SYS_ADMIN"]}},
	{"name": "brk", "action": "SCMP_ACT_ERRNO", "includes": {"minKernel": "3.99"}},
	{"name": "mmap", "action": "SCMP_ACT_ERRNO", "includes": {"minKernel": "200.0"}},
	{"name": "kill", "action": "SCMP_ACT_ERRNO", "excludes": {"minKernel": "3.99"}},
	{"name": "sync", "action": "SCMP_ACT_ERRNO", "includes": {}, "excludes": {"minKernel": "200.0"}, "args": null}
]}`

func TestIncludesAndExcludes(t *testing.T) {
	resolved, err := moby.LoadProfile(conditional, &specs.Spec{Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{}}})
	if err != nil {
		t.Fatal(err)
	}
	text, err := json.Marshal(resolved)
	if err != nil {
		t.Fatal(err)
	}
	p := mustParse(t, conditional)
	if !sameProgram(t, p, mustParse(t, string(text))) {
		t.Errorf("moby resolves the profile otherwise, to %s", text)
	}
	verdicts(t, p, Options{}, []expect{{"read", args{}, actEPERM}, {"write", args{}, actAllow}, {"dup3", args{}, actEPERM}})
}

func TestDockerRules(t *testing.T) {
	p := mustParse(t, `{"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": 13, "flags": ["SECCOMP_FILTER_FLAG_LOG"], "syscalls": [
		{"names": ["execve", "statx", "a_call_of_the_future"], "action": "SCMP_ACT_ALLOW"},
		{"names": ["statx", "brk"], "action": "SCMP_ACT_ERRNO"},
		{"names": ["dup"], "action": "SCMP_ACT_ERRNO", "errnoRet": 24},
		{"names": ["sync"], "action": "SCMP_ACT_KILL_PROCESS"},
		{"names": ["read"], "action": "SCMP_ACT_ALLOW", "args": [
			{"index": 0, "op": "SCMP_CMP_LT", "value": 3}, {"index": 2, "op": "SCMP_CMP_MASKED_EQ", "value": 15, "valueTwo": 1}]},
		{"names": ["write"], "action": "SCMP_ACT_ALLOW", "args": [
			{"index": 0, "op": "SCMP_CMP_EQ", "value": 1}, {"index": 0, "op": "SCMP_CMP_EQ", "value": 2}]},
		{"names": ["write"], "action": "SCMP_ACT_TRAP", "args": [{"index": 2, "op": "SCMP_CMP_GT", "value": 4294967296}]}
	]}`)
	verdicts(t, p, Options{}, []expect{
		{"close", args{}, actErrno | 13},
		{"statx", args{}, actAllow},
		{"brk", args{}, actEPERM},
		{"dup", args{}, actErrno | 24},
		{"sync", args{}, actKillProcess},
		{"read", args{2, 0, 0x11}, actAllow},
		{"read", args{3, 0, 0x11}, actErrno | 13},
		{"read", args{2, 0, 0x12}, actErrno | 13},
		{"write", args{2, 0, high}, actAllow},
		{"write", args{2, 0, high + 1}, actTrap},
		{"write", args{3}, actErrno | 13},
		{"openat2", args{}, actENOSYS}, // newer than statx
	})
	if got := compile(t, p, Options{}).Flags(); got != flagLog {
		t.Errorf("flags %#x, want %#x", got, flagLog)
	}
}

func TestDockersFallbacksAreNotNotified(t *testing.T) {
	verdicts(t, Docker(), Options{Notify: true}, []expect{
		{"clone3", args{}, actENOSYS}, {"io_uring_setup", args{}, actEPERM}, {"listns", args{}, actENOSYS}, {"bpf", args{}, actNotify},
	})
}

func TestParseErrors(t *testing.T) {
	entry := func(s string) string { return `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [` + s + `]}` }
	refuse := func(s string) string { return entry(`{"names": ["read"], "action": "SCMP_ACT_ERRNO", ` + s + `}`) }
	for _, c := range []struct{ text, want string }{
		{"", "empty"},
		{" \n", "empty"},
		{"{}", `"defaultAction" is missing`},
		{"null", `"defaultAction" is missing`},
		{"[]", "want a JSON object"},
		{"{\n\"defaultActon\": \"SCMP_ACT_ERRNO\"}", `line 2: unknown key "defaultActon"`},
		{"{\n\n,}", "line 3: invalid character"},
		{`{"defaultAction": "SCMP_`, "unexpected EOF"},
		{allowAll + allowAll, "after the end"},
		{`{"defaultAction": "SCMP_ACT_ERRNO", "DefaultAction": "SCMP_ACT_ALLOW"}`, "given twice"},
		{`{"defaultAction": "allow"}`, `unknown action "allow"`},
		{`{"defaultAction": "SCMP_ACT_NOTIFY"}`, "agent"},
		{`{"defaultAction": "SCMP_ACT_ALLOW", "listenerPath": "/x"}`, "agent"},
		{`{"defaultAction": "SCMP_ACT_ALLOW", "flags": ["LOG"]}`, `unknown flag "LOG"`},
		{`{"defaultAction": "SCMP_ACT_ALLOW", "architectures": ["SCMP_ARCH_X86"], "archMap": [{}]}`, "not both"},
		{entry(`null`), `syscalls[0]: "names" is missing`},
		{entry(`{"names": "read"}`), `"names" cannot be a JSON string`},
		{entry(`{"names": ["read"]}`), `unknown action ""`},
		{entry(`{"names": ["ptrcae"], "action": "SCMP_ACT_ERRNO"}`), `unknown system call "ptrcae"`},
		{refuse(`"name": "write"`), "not both"},
		{refuse(`"arg": []`), `unknown key "arg"`},
		{refuse("\n" + `"args": [{"index": 0},` + "\n" + `{"names": []}]`), `line 3: unknown key "names"`},
		{refuse(`"errnoRet": 65536`), "above 4095"},
		{refuse(`"errnoRet": -1`), `"errnoRet" cannot be`},
		{refuse(`"args": [{"index": 6, "op": "SCMP_CMP_EQ"}]`), "index 6"},
		{refuse(`"args": [{"index": 0, "op": "=="}]`), `unknown operator "=="`},
		{refuse(`"includes": {"minKernel": "five"}`), "kernel version"},
		{refuse(`"includes": {"arches": ["x86_64"]}`), `unknown architecture "x86_64"`},
		{refuse(`"excludes": {"caps": ["SYS_ADMIN"]}`), `unknown capability "SYS_ADMIN"`},
		{refuse(`"args": [` + strings.Repeat(`{"op": "SCMP_CMP_EQ"},`, maxConditions) + `{"op": "SCMP_CMP_EQ"}]`), "argument conditions"},
		{strings.Repeat("[", 100_000), "depth"},
		{allowAll + strings.Repeat(" ", MaxProfileSize), "larger than 1 MiB"},
	} {
		if _, err := Parse([]byte(c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.120s: got %v, want %q", c.text, err, c.want)
		}
	}
}

func TestLoadErrorsNameTheFile(t *testing.T) {
	dir := t.TempDir()
	for _, path := range []string{dir, filepath.Join(dir, "missing"), "/dev/null", "/dev/zero"} {
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

func TestSearchOrder(t *testing.T) {
	t.Setenv(EnvVar, "")
	os.Unsetenv(EnvVar)
	dirs := []string{t.TempDir(), t.TempDir()}
	named := filepath.Join(t.TempDir(), "named.json")
	if p, source, err := search(dirs); err != nil || source != "" || !sameProgram(t, p, spec.Profile{}) {
		t.Errorf("with no file: got %v from %q, %v", p, source, err)
	}
	for _, path := range []string{filepath.Join(dirs[1], fileName), filepath.Join(dirs[0], fileName), named} {
		if path == named {
			t.Setenv(EnvVar, named)
		}
		if err := os.Symlink(path+".target", path); err != nil {
			t.Fatal(err)
		}
		if _, _, err := search(dirs); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("with %s dangling: got %v, want ErrNotExist", path, err)
		}
		if err := os.WriteFile(path, []byte(allowAll), 0o644); err != nil {
			t.Fatal(err)
		}
		if p, source, err := search(dirs); err != nil || source != path || p.Data().Custom == nil {
			t.Errorf("got %v from %q, %v; want %s", p, source, err, path)
		}
	}
	t.Setenv(EnvVar, "")
	if _, _, err := search(dirs); err == nil || !strings.Contains(err.Error(), EnvVar) {
		t.Errorf("with an empty variable: got %v", err)
	}
}

// Whatever Parse accepts survives the trip to a guest, and compiles to an error
// or to a valid program that follows its rules.
func FuzzParse(f *testing.F) {
	f.Add([]byte(allowAll))
	f.Add([]byte(conditional))
	f.Add([]byte(`{"defaultAction":"SCMP_ACT_LOG","syscalls":[{"names":["read","socket"],"action":"SCMP_ACT_ERRNO","errnoRet":2,"args":[
		{"index":1,"op":"SCMP_CMP_MASKED_EQ","value":4294967299,"valueTwo":1},{"index":0,"op":"SCMP_CMP_LE","value":9}]}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		p, err := Parse(text)
		if err != nil {
			return
		}
		o := optionSets()[len(text)%len(optionSets())]
		prog, err := Compile(p, o)
		if err != nil {
			return
		}
		matchesPolicy(t, prog)
		wire, err := json.Marshal(p)
		if err != nil {
			t.Fatal(err)
		}
		var q spec.Profile
		if err := json.Unmarshal(wire, &q); err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(prog.Bytes(), compile(t, q, o).Bytes()) {
			t.Errorf("changed on the way: %s", wire)
		}
	})
}
