package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/testhost"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// suggested returns the flags of the last line that offers any, as it was printed.
func suggested(o outcome) string {
	o.t.Helper()
	lines := strings.Split(strings.TrimSpace(o.stderr), "\n")
	for _, lead := range []string{"to allow all of these: ", "; allow with "} {
		if _, flags, ok := strings.Cut(lines[len(lines)-1], lead); ok {
			return flags
		}
	}
	o.t.Fatalf("no flags suggested by %v", o)
	return ""
}

func TestSuggestedFlagsMakeABuildPass(t *testing.T) {
	testenv.Slow(t)
	u := userWith(t, sandbox.Egress)
	world := testhost.New()
	defer world.Close()
	port := world.HTTP(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "package") }))
	header := u.write(t.TempDir()+"/it's $(here)/lib.h", "header\n")
	u.write("build", fmt.Sprintf("#!/bin/sh\ncat %s || failed=1\n%s || failed=1\n%s || failed=1\nexit ${failed:-0}\n",
		shellWord(header), inside("fetch", "http://mirror.test:"+port), inside("trace")))

	// With no network flag at all, the first run names all three.
	o := u.run("--explain", "--ro", self(), "./build").want(1, "$(here)", "denied host mirror.test", "denied syscall ptrace")
	flags := suggested(o)
	// A lookup tells neither the port nor that the address is private.
	for range 2 {
		o = u.shell(`"$0" run --explain --ro "$0" --resolve mirror.test=127.0.0.1 `+flags+" ./build").want(1, "denied host")
		flags += " " + suggested(o)
	}
	u.shell(`"$0" run --ro "$0" --resolve mirror.test=127.0.0.1 ` + flags + " ./build").want(0).prints("header\npackage\n").silent()
}

func TestSuggestedLimits(t *testing.T) {
	testenv.Slow(t)
	for _, c := range []struct {
		flags, script string
		needs         []sandbox.Layer
	}{
		{"--memory 48M", `dd if=/dev/zero of=/dev/null bs=60M count=1`, []sandbox.Layer{sandbox.Cgroup}},
		{"--pids 4", `sh -c 'sleep 1 & sleep 1 & sleep 1 & sleep 1 & wait'`, []sandbox.Layer{sandbox.Cgroup}},
		{"--disk 2M", `head -c 3M /dev/zero > /tmp/big`, nil},
		{"--cow --disk 2M", `head -c 3M /dev/zero > big; sleep 1`, []sandbox.Layer{sandbox.Overlay}},
	} {
		t.Run(c.flags, func(t *testing.T) {
			u := userWith(t, c.needs...)
			o := u.shell(`"$0" run `+c.flags+` -c "$1"`, c.script)
			if o.status == 0 {
				t.Fatalf("no limit held: %v", o)
			}
			u.shell(`"$0" run `+c.flags+" "+suggested(o)+` -c "$1"`, c.script).want(0)
		})
	}
}

func TestSecret(t *testing.T) {
	u := userWith(t, sandbox.Egress)
	world := testhost.New()
	defer world.Close()
	port := world.HTTPS(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, r.Header.Get("X-Key") == "the-real-key") }))
	u.env = append(u.env, "API_KEY=the-real-key")
	o := u.run("--ro", self(), "--secret", "API_KEY@api.test:"+port, "--resolve", "api.test=127.0.0.1", "--allow-addr", "127.0.0.1",
		"--upstream-ca", u.write("ca.pem", string(world.Root())), "-c", "env >&2; "+inside("fetch", "https://api.test:"+port))
	if o.want(0, "API_KEY=").prints("true\n"); strings.Contains(o.stderr, "the-real-key") {
		t.Errorf("the secret was inside: %v", o)
	}
}

func TestSecretInAQuery(t *testing.T) {
	u := userWith(t, sandbox.Egress)
	world := testhost.New()
	defer world.Close()
	port := world.HTTPS(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, r.FormValue("key") == "the real key") }))
	u.env = append(u.env, "API_KEY=the real key")
	args := []string{
		"--ro", self(), "--secret-prefix", "API_KEY=xoxb-", "--secret", "API_KEY@api.test:" + port, "--resolve", "api.test=127.0.0.1", "--allow-addr", "127.0.0.1",
		"-c", "echo $API_KEY >&2; " + inside("fetch", "https://api.test:"+port+"/?key=") + "$API_KEY; exit 1",
	}
	u.run(args...).want(1, "xoxb-", "unknown authority", "--upstream-ca")
	args = append(args, "--upstream-ca", u.write("ca.pem", string(world.Root())))
	o := u.run(args...).want(1)
	o.prints("false\n")
	u.run(append(args, strings.Fields(suggested(o))...)...).want(1).prints("true\n")
	u.run("--secret-param", "UNKNOWN=key", "true").want(125, "no secret")
}

func TestHostNetwork(t *testing.T) {
	u := userWith(t, sandbox.Egress)
	world := testhost.New()
	defer world.Close()
	port := world.HTTP(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	get := []string{"--ro", self(), "-c", inside("fetch", "http://127.0.0.1:"+port)}
	u.run(get...).want(1)
	u.run(append(get, "--host-port", port)...).want(0)
	u.run(append(get, "--host-network")...).want(0)
	u.run(append(get, "--without", "namespaces")...).want(1, "--host-port "+port)
	u.run(append(get, "--without", "namespaces", "--host-network")...).want(0)
}

func TestDenialsCannotSteerTheTerminal(t *testing.T) {
	u := userWith(t)
	file := u.write(t.TempDir()+"/\x1b[2J\nsandbox: \u202e\xff/file", "x")
	script := `cat "$FILE" 2>/dev/null`
	o := u.run("--explain", "-e", "FILE="+file, "-c", script).want(1, "--ro $'")
	if line := strings.TrimSuffix(o.stderr, "\n"); printable(line) != line {
		t.Errorf("raw characters in %q", line)
	}
	testenv.Program(t, "bash")
	u.finish(u.program("bash", "-c", `"$0" run -e FILE="$1" -c "$2" `+suggested(o), self(), file, script)).want(0).prints("x")
}
