package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/seccomp"
)

// adviceFor returns the options that a refused script's denials advise.
func adviceFor(t *testing.T, opts options, script string, args ...string) (advice options) {
	t.Helper()
	res := runCmd(t, newSandbox(t, opts...), sandbox.Command("sh", append([]string{"-c", script, "sh"}, args...)...))
	if res.ExitCode == 0 || len(res.Denials) == 0 {
		t.Fatalf("%s: exit %d, denials %v\n%s", script, res.ExitCode, res.Denials, res.Stderr)
	}
	for _, d := range res.Denials {
		if (d.Option == "") != (d.Flag == nil) {
			t.Errorf("%v: the option is %q, and the flag %q", d, d.Option, d.Flag)
		}
		if strings.Contains(d.Option, egressKey) {
			t.Errorf("%v: the advice holds the secret", d)
		}
		if d.Option != "" {
			advice = append(advice, evalOption(t, d.Option))
		}
	}
	return advice
}

// followAll collects the advice for each script under opts. It then opens a sandbox
// with all the advice added, checks that every script now succeeds, and calls check.
// It does so twice, the second time with the advice in reverse order.
func followAll(t *testing.T, opts options, scripts []string, check func(*sandbox.Sandbox)) {
	t.Helper()
	var advice options
	for _, script := range scripts {
		advice = append(advice, adviceFor(t, opts, script)...)
	}
	for range 2 {
		sb := newSandbox(t, slices.Concat(opts, advice)...)
		for _, script := range scripts {
			output(t, sb, script)
		}
		check(sb)
		slices.Reverse(advice)
	}
}

func TestAdviceKeepsTheOtherLimits(t *testing.T) {
	testenv.Slow(t)
	opts := options{sandbox.WithCgroup(cgroup.Limits{Memory: 48 << 20, CPUs: 1.5, PIDs: 10})}
	followAll(t, opts, []string{limitsHog, limitsForks}, func(sb *sandbox.Sandbox) {
		if how := sb.Report().Layer(sandbox.Cgroup).How; !strings.HasPrefix(how, "96 MiB of memory, 1.5 CPUs, 20 processes") {
			t.Errorf("the limits are %s", how)
		}
		wantLimits(t, runCmd(t, sb, limitsForkCmd(limitsForks+"; "+limitsForks)), "pids")
	})
}

func TestAdviceKeepsTheEgressPolicy(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	testenv.Program(t, "curl")
	w, api := egressWorld(t), new(egressLog)
	port, other := w.HTTPS(api), w.HTTP(new(egressLog))
	policy := egressBind(w.Policy("api.test:"+port, "*.wide.test:"+port), "api.test")
	policy.Deny = []string{"bad.wide.test"}
	policy.Requests = []egress.RequestRule{{Host: "api.test", Methods: []string{"DELETE"}, Deny: true}}
	fetch := func(host string) string { return `curl -fsS -H "Key: $TOKEN" https://` + host + ":" + port }
	stillHolds := func(sb *sandbox.Sandbox) {
		b := egressBox{t, sb}
		b.works(fetch("api.test"), "hello")
		api.want(t, egressKey)
		b.works(`echo "$TOKEN"`, "sandbox_")
		b.refused(fetch("bad.wide.test"), "deny rule")
		b.refused(fetch("api.test")+" -X DELETE", "DELETE")
		b.refused(fetch("third.test"), "no rule allows it")
	}

	// With no rule at all, a name would be refused before its port is known.
	policy.Allow = append(policy.Allow, "one.test", "two.test")
	scripts := []string{fetch("one.test"), fetch("two.test"), "curl -fsS http://" + egress.HostName + ":" + other}
	followAll(t, options{sandbox.WithEgressPolicy(policy)}, scripts, stillHolds)

	policy.AllowAddrs = nil
	followAll(t, options{sandbox.WithEgressPolicy(policy)}, []string{fetch("api.test")}, stillHolds)
}

func TestAdviceKeepsTheSeccompProfile(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	testenv.Program(t, "setarch")
	scripts := []string{oddPersonality, `test "$(nice -n 1 nice)" != "$(nice)"`}
	stillHolds := func(sb *sandbox.Sandbox) { wantRefused(t, sb, "mkdir ~/d") }
	file := mkdirProfile(t, filepath.Join(t.TempDir(), "p.json"), "30")
	custom, err := seccomp.Load(file)
	if err != nil {
		t.Fatal(err)
	}
	for _, profile := range []seccomp.Profile{seccomp.Default().Deny("mkdir", "mkdirat"), custom.Deny("personality")} {
		followAll(t, options{sandbox.WithSeccomp(profile.Deny("setpriority"))}, scripts, stillHolds)
	}

	// The operator's profile outranks WithSeccomp.
	addFiles(t, filepath.Dir(file), map[string]string{"p.json": `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
		{"names": ["mkdir", "mkdirat", "personality", "setpriority"], "action": "SCMP_ACT_ERRNO"}]}`})
	t.Setenv("SANDBOX_DISABLE", "")
	t.Setenv("SANDBOX_SECCOMP_PROFILE", file)
	followAll(t, options{sandbox.FromEnv()}, scripts, stillHolds)
}

func TestAdviceKeepsTheGrants(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	dir := makeTree(t, map[string]string{
		"ws/.git/HEAD": "", "ws/.env": "hunter2", "rw/.git/HEAD": "", "ro/f": "", "ro/kept/f": "", "data/f": "",
	})
	opts := options{
		sandbox.WithExplain(), sandbox.WithWorkspace(dir + "/ws"),
		sandbox.WithReadWrite(dir + "/rw"), sandbox.WithReadOnly(dir+"/ro", dir+"/ro/kept"),
	}
	for name, scripts := range map[string][]string{
		"the workspace's repository": {"echo >.git/new"},
		"a grant's repository":       {"echo >../rw/.git/new"},
		"a read-only grant":          {"echo >../ro/f"},
		"a read and a write":         {"cat ../data/f", "echo >../data/f"},
	} {
		t.Run(name, func(t *testing.T) {
			followAll(t, opts, scripts, func(sb *sandbox.Sandbox) {
				wantOutput(t, sb, "", "cat .env")
				wantRefused(t, sb, "echo >../ro/kept/f")
				if name != "the workspace's repository" {
					wantRefused(t, sb, "echo >.git/new")
				}
			})
		})
	}
}

// A hidden path outside every grant has no mask, so advice to grant it would expose
// it.
func TestAdviceNeverUncoversAHiddenPath(t *testing.T) {
	testenv.Slow(t)
	dir := makeTree(t, map[string]string{"secret/f": "", "secret/sub/f": "", "a.key": "", "keys/b.pem": "", "link": "->secret/sub", "open/f": ""})
	for _, m := range modes[:2] {
		opts := append(options{sandbox.WithExplain(), sandbox.WithHidden(dir+"/secret", dir+"/*.key", "*.pem")}, m.opts...)
		const script = `for f in secret/f secret/sub/f a.key keys/b.pem link/f; do cat "$1/$f"; done`
		if advice := adviceFor(t, opts, script, dir); advice != nil {
			t.Errorf("%s: %d grants are advised", m.name, len(advice))
		}
		if adviceFor(t, opts, `cat "$1/open/f"`, dir) == nil {
			t.Errorf("%s: no grant is advised for a path that is not hidden", m.name)
		}
	}
}

func TestAdviceNeverWritesThroughCopyOnWrite(t *testing.T) {
	dir := makeTree(t, map[string]string{"ws/sub/f": ""})
	for name, opts := range map[string]options{
		"moved":     {sandbox.WithWorkspace(dir+"/ws", rootfs.CopyOnWrite(), rootfs.At("/app"))},
		"read-only": {sandbox.WithWorkspace(dir+"/ws", rootfs.CopyOnWrite()), sandbox.WithReadOnly(dir + "/ws/sub")},
	} {
		if advice := adviceFor(t, append(opts, sandbox.WithExplain()), `echo >"$1"`, dir+"/ws/sub/f"); advice != nil {
			t.Errorf("%s: a grant is advised", name)
		}
	}
}

func init() {
	roles["make a UDP socket"] = func([]string) error {
		_, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_DGRAM, 0)
		return err
	}
}

func TestAdviceForTheHostsNetwork(t *testing.T) {
	opts := options{sandbox.Without(sandbox.Namespaces), withSelf(), sandbox.WithEnv(roleVar + "=make a UDP socket")}
	const script = `exec "$1"`
	advice := adviceFor(t, opts, script, self())
	output(t, newSandbox(t, slices.Concat(opts, advice)...), script, self())

	// The host's network conflicts with an egress policy, even one that this host cannot
	// enforce, so it must not be advised.
	opts = append(opts, sandbox.WithEgressPolicy(egress.Policy{Proxy: egress.Direct}), sandbox.Optional(sandbox.Egress))
	for _, abi := range []int{99, 3} {
		capLandlock(t, abi)
		if adviceFor(t, opts, script, self()) != nil {
			t.Errorf("at ABI %d or below, the host's network is advised beside an egress policy", abi)
		}
	}
}

func TestAdviceOptionsHoldInAnyPlaceAndChangeNoOtherSandbox(t *testing.T) {
	profile := sandbox.WithSeccomp(seccomp.Docker())
	const added = "Docker's default profile +bpf"
	if how := newSandbox(t, sandbox.AllowSyscalls("bpf"), profile).Report().Layer(sandbox.Seccomp).How; how != added {
		t.Errorf("before WithSeccomp: %s", how)
	}

	testenv.Program(t, "curl")
	w := egressWorld(t)
	host := "one.test:" + w.HTTP(new(egressLog))
	policy := sandbox.WithEgressPolicy(w.Policy())
	egressBox{t, newSandbox(t, sandbox.AllowEgress(egress.Policy{Allow: []string{host}}), policy)}.works("curl -fsS "+host, "hello")
	egressBox{t, newSandbox(t, policy)}.refused("curl -fsS "+host, "no rule allows it")
}

func TestAdviceOptionsRejectWhatTheyCannotAdd(t *testing.T) {
	dir := t.TempDir()
	for want, opts := range map[string]options{
		"AllowEgress: only Allow":    {sandbox.AllowEgress(egress.Policy{Deny: []string{"a.test"}})},
		"would bypass":               {sandbox.AllowEgress(egress.Policy{Allow: []string{"a.test"}}), sandbox.WithHostNetwork()},
		"Parent cannot be raised":    {sandbox.RaiseLimits(cgroup.Limits{Parent: "/a"})},
		"process limit of -1":        {sandbox.RaiseLimits(cgroup.Limits{PIDs: -1})},
		"ptrcae":                     {sandbox.AllowSyscalls("ptrcae")},
		"AllowWrites: the path is":   {sandbox.AllowWrites("")},
		"both hidden and read-write": {sandbox.AllowWrites(dir), sandbox.WithHidden(dir)},
	} {
		if _, err := sandbox.New(opts...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
