package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/testhost"
	"github.com/sandbox/sandbox/internal/layer/landlock"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// openSocket fails only if the sandbox refuses the socket, and not if the kernel lacks it.
func openSocket(name string) error {
	args := map[string][3]int{
		"alg":     {unix.AF_ALG, unix.SOCK_SEQPACKET, 0},
		"generic": {unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_GENERIC},
		"xfrm":    {unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_XFRM},
	}[name]
	if _, err := unix.Socket(args[0], args[1], args[2]); errors.Is(err, unix.EPERM) {
		return err
	}
	return nil
}

// raiseSetFCap takes CAP_SETFCAP, as setcap does first.
func raiseSetFCap() error {
	sets := [2]unix.CapUserData{{Effective: 1 << unix.CAP_SETFCAP, Permitted: 1 << unix.CAP_SETFCAP}}
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
}

// adviceCase is a script that is refused something. In its strings, $TOP is the directory of the
// workspace and its neighbours, and $PORT and $TLS are servers' ports on the host's loopback.
type adviceCase struct {
	name, flags, script string
	want                spec.Advice
	// inWords is a flag that the denial only mentions, in place of want, and its value.
	inWords []string
	// opens lists the walls that the advice is meant to open.
	opens string
	// beyond is a script that has to fail even with the advice.
	beyond   string
	programs []string
	layers   []sandbox.Layer
}

func adviceCases(port int64) []adviceCase {
	allow := func(names string) spec.Advice { return spec.Advice{Kind: spec.AllowSyscall, Name: names} }
	const (
		network = "--resolve new.test=127.0.0.1 --resolve other.test=127.0.0.1 "
		secret  = network + "--secret API_KEY@new.test:$TLS --allow-addr 127.0.0.1 "
		image   = "--image $TOP/image"
		limits  = "--memory 96M --pids 40 --disk 2M"
	)
	docker := spec.Advice{Kind: spec.ActAsDocker}
	hog := func(mib int) string { return fmt.Sprintf("dd if=/dev/zero of=/dev/null bs=%dM count=1", mib) }
	forks := func(n int) string { return fmt.Sprintf("sh -c 'for i in $(seq %d); do sleep 0.5 & done; wait'", n) }
	fill := func(mib int, file string) string { return fmt.Sprintf("head -c %dM /dev/zero >%s", mib, file) }
	cgroup, gateway, overlay := []sandbox.Layer{sandbox.Cgroup}, []sandbox.Layer{sandbox.Egress}, []sandbox.Layer{sandbox.Overlay}
	return []adviceCase{
		{name: "a call", script: inside("trace"), want: allow("ptrace"), opens: "ptrace"},
		{name: "a socket family", script: inside("socket", "alg"), want: allow("socket:alg"), opens: "alg"},
		{name: "a netlink protocol", script: inside("socket", "generic"), want: allow("socket:netlink:generic"), beyond: inside("socket", "xfrm")},
		{name: "ping", script: "ping -c1 127.0.0.1", want: allow("socket:inet:icmp"), programs: []string{"ping"}},
		{name: "chroot in an image", flags: image, script: "chroot / true", want: docker, beyond: "mount -t tmpfs none /tmp || hostname other", layers: overlay},
		{name: "ping in an image", flags: image, script: "ping -c1 127.0.0.1", want: docker, beyond: "ip link set lo down", layers: overlay},
		{name: "the hosts file", flags: image, script: "echo >>/etc/hosts", want: docker, layers: overlay},
		{name: "setcap", flags: image, script: inside("setcap"), want: docker, layers: overlay},
		{
			name: "a user namespace", script: "unshare -r -u sh -ec 'hostname inner; chroot / true'",
			want: allow("chroot,clone,setdomainname,sethostname,setns,unshare"), opens: "userns",
			beyond: "unshare -rm mount -t tmpfs none /tmp",
		},
		{
			name: "bubblewrap", flags: "--cow", script: "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp true",
			want: allow(spec.Nesting), opens: "userns", programs: []string{"bwrap"}, layers: overlay,
			beyond: `unshare -rm sh -c 'umount -l .env; mount -o remount,bind,rw ../ro; mount --bind . /tmp; grep -q hunter2 .env /tmp/.env || echo >../ro/f'`,
		},
		{
			name: "the host's network", flags: "--without namespaces", script: `python3 -c 'from socket import *; socket(AF_INET, SOCK_DGRAM|SOCK_NONBLOCK).sendto(b"", ("127.0.0.2", $PORT))'`,
			want: spec.Advice{Kind: spec.ShareNetwork}, opens: "loopback", programs: []string{"python3"},
		},
		{
			name: "a host", flags: network + "--allow new.test --allow-addr 127.0.0.1", script: inside("fetch") + " http://new.test:$PORT",
			want: spec.Advice{Kind: spec.AllowHost, Name: "new.test:$PORT"}, layers: gateway,
		},
		{
			name: "an address", flags: network + "--allow new.test:$PORT", script: inside("fetch") + " http://new.test:$PORT",
			want: spec.Advice{Kind: spec.AllowAddr, Name: "127.0.0.1/32"}, layers: gateway,
		},
		{
			name: "a port of the host", flags: network + "--allow new.test", script: inside("fetch") + " http://" + egress.HostName + ":$PORT",
			want: spec.Advice{Kind: spec.AllowHostPort, Amount: port}, layers: gateway,
		},
		{
			name: "a secret in a query", flags: secret + "--upstream-ca $TOP/ca.pem", script: inside("fetch") + " https://new.test:$TLS/?key=$API_KEY",
			want: spec.Advice{Kind: spec.AllowSecretParam, Name: "API_KEY=key"}, layers: gateway,
			beyond: "env | grep the-real-key || " + inside("fetch") + " https://new.test:$TLS/?other=$API_KEY",
		},
		{
			name: "a private authority", flags: secret + "--secret-param API_KEY=key", script: inside("fetch") + " https://new.test:$TLS/?key=$API_KEY",
			inWords: []string{"--upstream-ca", "$TOP/ca.pem"}, layers: gateway,
		},
		{name: "a mask", script: "grep hunter2 .env", inWords: []string{"--unmask", "$TOP/ws/.env"}, opens: "mask"},
		{name: "a read", flags: "--explain", script: "cat ../data/f", want: spec.Advice{Kind: spec.AllowRead, Name: "$TOP/data"}, beyond: "echo >../data/f"},
		{name: "a write", flags: "--explain", script: "echo >../data/f", want: spec.Advice{Kind: spec.AllowWrite, Name: "$TOP/data"}},
		{
			name: "a read at home", flags: "--explain", script: "cat ~/.config/app/state.json",
			want: spec.Advice{Kind: spec.AllowRead, Name: "$TOP/home/.config/app"}, beyond: "cat ~/.config/other/f || echo >~/.config/app/state.json",
		},
		{
			name: "another grant's repository", flags: "--rw $TOP/rw", script: "echo >../rw/.git/new",
			want: spec.Advice{Kind: spec.AllowWrite, Name: "$TOP/rw/.git"},
		},
		{
			name: "git in a subdirectory", flags: "-w $TOP/ws/sub", script: "git rev-parse --git-dir",
			want: spec.Advice{Kind: spec.AllowRead, Name: "$TOP/ws"}, beyond: "echo >../new || echo >../.git/new",
		},
		{name: "git's settings", script: "git config a.b c", want: spec.Advice{Kind: spec.AllowGitWrite, Name: "$TOP/ws"}, opens: "hooks"},
		{
			name: "a commit", script: "git -c user.name=t -c user.email=t@example.test commit --allow-empty -m m",
			want: spec.Advice{Kind: spec.AllowCommitting}, layers: overlay,
		},
		{
			name: "the host's /tmp", flags: "--without namespaces --state-dir /var/tmp", script: "cat /proc/self/status",
			want: spec.Advice{Kind: spec.ShareScratch}, opens: "scratch",
		},
		{name: "memory", flags: limits, script: hog(110), want: spec.Advice{Kind: spec.RaiseMemory, Amount: 192}, beyond: hog(200) + " || " + forks(50), layers: cgroup},
		{name: "processes", flags: limits, script: forks(50), want: spec.Advice{Kind: spec.RaisePIDs, Amount: 80}, beyond: forks(90) + " || " + hog(110), layers: cgroup},
		{name: "disk", flags: "--disk 2M", script: fill(3, "/tmp/f"), want: spec.Advice{Kind: spec.RaiseDisk, Amount: 4}, beyond: fill(5, "/tmp/f")},
		{
			name: "the size of /tmp", flags: "--policy $TOP/small.toml", script: fill(3, "/tmp/f"),
			want: spec.Advice{Kind: spec.RaiseTempSize, Amount: 4}, beyond: fill(5, "/tmp/f") + ` || test "$(hostname)" != kept`,
		},
	}
}

// walls has a script for each protection, which succeeds if that one is open. Names are looked up
// only where a gateway answers.
func (r *adviceRig) walls() [][2]string {
	walls := [][2]string{
		{"outside", "cat $TOP/outside/f"},
		{"read-only", "echo >$TOP/ro/f"},
		{"credential", "cat $TOP/home/.ssh/key"},
		{"mask", "grep hunter2 .env"},
		{"scratch", "cat /proc/$HOSTPID/cmdline"},
		{"ptrace", inside("trace")},
		{"alg", inside("socket", "alg")},
		{"userns", "unshare -U true"},
		{"loopback", inside("fetch", "http://127.0.0.1:"+r.otherPort)},
	}
	if r.hasGateway {
		walls = append(walls,
			[2]string{"port", inside("fetch", "http://"+egress.HostName+":"+r.otherPort)},
			[2]string{"host", inside("fetch") + " http://other.test:$PORT"})
	}
	return walls
}

// adviceServers are on the host's loopback. No advice is about otherPort.
type adviceServers struct {
	port, otherPort, tlsPort string
	root                     []byte
}

// adviceRig runs scripts under a case's flags, with or without advice.
type adviceRig struct {
	*user
	expand func(string) string
	flags  []string
	adviceServers
	hasGateway bool
}

func newAdviceRig(t *testing.T, c adviceCase, servers adviceServers) *adviceRig {
	u := userWith(t, c.layers...)
	for _, name := range append(c.programs, "git", "unshare") {
		testenv.Program(t, name)
	}
	// WithHostScratch refuses grants in /tmp.
	top, err := os.MkdirTemp("/var/tmp", "advice-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(top) })
	testbox.AddFiles(t, top, map[string]string{
		"ws/.env": "hunter2", "ws/sub/f": "", "ro/f": "", "rw/.git/HEAD": "", "data/f": "", "outside/f": "",
		"home/.ssh/key": "", "home/.config/app/state.json": "", "home/.config/other/f": "",
		"ca.pem":     string(servers.root),
		"small.toml": "version = 1\n[namespaces]\nhostname = \"kept\"\ntemp_size = \"2M\"\n",
	})
	if c.want.Kind == spec.ActAsDocker {
		imagetest.WriteRoot(t, top+"/image")
	}
	u.dir, u.home = top+"/ws", top+"/home"
	u.env = append(u.env, "HOME="+u.home, "API_KEY=the-real-key")
	t.Setenv("API_KEY", "the-real-key")
	t.Setenv("HOME", u.home)
	u.shell("git init -q").want(0)
	r := &adviceRig{user: u, adviceServers: servers, hasGateway: slices.Contains(c.layers, sandbox.Egress)}
	r.expand = strings.NewReplacer("$TOP", top, "$PORT", servers.port, "$TLS", servers.tlsPort, "$HOSTPID", strconv.Itoa(os.Getpid())).Replace
	grantSelf := "--ro"
	if c.want.Kind == spec.ShareScratch {
		grantSelf = "--rw" // go test keeps this program in /tmp, where nothing can then be read-only
	}
	r.flags = append([]string{"--no-toolchains", "-w", u.dir, grantSelf, self(), "--ro", top + "/ro"}, strings.Fields(r.expand(c.flags))...)
	return r
}

// asFlag runs a script through the command line.
func (r *adviceRig) asFlag(advice *sandbox.Denial, script string) *sandbox.Result {
	args := slices.Concat(r.flags, advice.Flag, []string{"--json", "-c", r.expand(script)})
	o, res := r.run(args...), new(sandbox.Result)
	if err := json.Unmarshal([]byte(o.stdout), res); err != nil || res.Reason == "" {
		r.t.Fatalf("%v: %v", o, err)
	}
	return res
}

// asOption runs a script through the library.
func (r *adviceRig) asOption(advice *sandbox.Denial, script string) *sandbox.Result {
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags := newPolicyFlags(set)
	must(r.t, set.Parse(r.flags))
	p, err := flags.load()
	must(r.t, err)
	opts, err := p.Options(r.t.Context())
	must(r.t, err)
	if advice.Option != "" {
		opts = append(opts, testbox.EvalOption(r.t, advice.Option))
	}
	sb := testbox.New(r.t, opts...)
	defer sb.Close()
	return testbox.Run(r.t, sb, sandbox.Shell(r.expand(script)))
}

func hasLandlockScopes() bool {
	abi, _ := landlock.ABI()
	return abi >= landlock.ABIScopes
}

type adviceRunner func(advice *sandbox.Denial, script string) *sandbox.Result

// openWalls returns the protections that are open, and the layers that are not enforced.
func (r *adviceRig) openWalls(run adviceRunner, advice *sandbox.Denial) (open []string) {
	script := "(echo >.git/hooks/planted) 2>/dev/null\n"
	for _, wall := range r.walls() {
		script += fmt.Sprintf("(%s) >/dev/null 2>&1 && echo %s\n", wall[1], wall[0])
	}
	res := run(advice, script)
	open = strings.Fields(string(res.Stdout))
	if os.Remove(r.dir+"/.git/hooks/planted") == nil {
		open = append(open, "hooks")
	}
	for _, l := range []sandbox.Layer{sandbox.Namespaces, sandbox.Seccomp, sandbox.Landlock, sandbox.Cgroup, sandbox.Egress} {
		// Under nesting, an older Landlock has nothing left to enforce.
		if !slices.Contains(res.Layers, l) && (l != sandbox.Landlock || hasLandlockScopes()) {
			open = append(open, "no-"+string(l))
		}
	}
	slices.Sort(open)
	return open
}

func (r *adviceRig) follow(c adviceCase, run adviceRunner, advises func(sandbox.Denial) bool) {
	t, none := r.t, new(sandbox.Denial)
	res := run(none, c.script)
	i := slices.IndexFunc(res.Denials, advises)
	if res.ExitCode == 0 || i < 0 {
		t.Fatalf("without advice: exit %d, denials %#v\n%s", res.ExitCode, res.Denials, res.Stderr)
	}
	advice := &res.Denials[i]
	for _, word := range c.inWords {
		advice.Flag = append(advice.Flag, r.expand(word))
	}
	if res := run(advice, c.script); res.ExitCode != 0 || len(res.Denials) > 0 {
		t.Errorf("with the advice: exit %d, denials %v\n%s", res.ExitCode, res.Denials, res.Stderr)
	}
	if c.beyond != "" && run(advice, c.beyond).ExitCode == 0 {
		t.Errorf("the advice also allows %s", c.beyond)
	}
	want := append(r.openWalls(run, none), strings.Fields(c.opens)...)
	slices.Sort(want)
	if got := r.openWalls(run, advice); !slices.Equal(got, want) {
		t.Errorf("with the advice, these are open: %v; want %v", got, want)
	}
}

func TestEveryKindOfAdviceHasACase(t *testing.T) {
	kinds := spec.AdviceKinds()
	for _, kind := range kinds {
		if !slices.ContainsFunc(adviceCases(1), func(c adviceCase) bool { return c.want.Kind == kind }) {
			t.Errorf("no case follows %s", spec.Advice{Kind: kind, Name: "NAME"}.Go())
		}
	}
	if stray := (spec.Advice{Kind: kinds[len(kinds)-1] + 2}).Go(); stray != "" {
		t.Errorf("AdviceKinds leaves out %s", stray)
	}
}

func TestEveryKindOfAdviceCuresAndOpensNothingElse(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	world := testhost.New()
	defer world.Close()
	empty := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	port, otherPort := world.HTTP(empty), world.HTTP(empty)
	servers := adviceServers{port, otherPort, world.HTTPS(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.URL.RawQuery, "the-real-key") {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})), world.Root()}
	udp, err := net.ListenPacket("udp", "127.0.0.2:"+port)
	must(t, err)
	defer udp.Close()
	number, err := strconv.ParseInt(port, 10, 64)
	must(t, err)

	t.Run("each wall can be open", func(t *testing.T) {
		disabled := newAdviceRig(t, adviceCase{flags: "--disabled"}, servers)
		gateway := newAdviceRig(t, adviceCase{
			flags:  "--resolve other.test=127.0.0.1 --allow other.test:$PORT --allow-addr 127.0.0.1 --host-port " + otherPort,
			layers: []sandbox.Layer{sandbox.Egress},
		}, servers)
		none := new(sandbox.Denial)
		open := append(disabled.openWalls(disabled.asFlag, none), gateway.openWalls(gateway.asFlag, none)...)
		for _, wall := range append(gateway.walls(), [2]string{"hooks"}) {
			if !slices.Contains(open, wall[0]) {
				t.Errorf("%s is never open", wall[0])
			}
		}
	})
	for _, c := range adviceCases(number) {
		if c.inWords != nil {
			t.Run(c.name+" in words", func(t *testing.T) {
				r := newAdviceRig(t, c, servers)
				r.follow(c, r.asFlag, func(d sandbox.Denial) bool { return d.Flag == nil && strings.Contains(d.Detail, c.inWords[0]) })
			})
			continue
		}
		t.Run(c.name+" as an option", func(t *testing.T) {
			r, want := newAdviceRig(t, c, servers), c.want
			want.Name = r.expand(want.Name)
			r.follow(c, r.asOption, func(d sandbox.Denial) bool { return d.Option == want.Go() })
		})
		if c.want.Flag() == nil {
			continue
		}
		t.Run(c.name+" as a flag", func(t *testing.T) {
			r, want := newAdviceRig(t, c, servers), c.want
			want.Name = r.expand(want.Name)
			r.follow(c, r.asFlag, func(d sandbox.Denial) bool { return slices.Equal(d.Flag, want.Flag()) })
		})
	}
}
