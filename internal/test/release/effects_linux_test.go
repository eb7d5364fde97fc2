package release

import (
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// effect describes what a flag does. The script must print want when FLAG is
// replaced by the flag, and must not print it when FLAG is removed.
type effect struct{ flag, script, want string }

const (
	inImage = `sandbox run --no-workspace --ro "$BUSYBOX" `
	// The test's servers, under a name that their certificate has.
	toServer   = `sandbox run --resolve example.com=127.0.0.1 --allow-addr 127.0.0.1/32 `
	getHTTP    = ` -- curl -s "http://example.com:$HTTP/"`
	getHTTPS   = ` -c "curl -s -H \"Key: \$KEY\" https://example.com:$HTTPS/"`
	withSecret = `KEY=0123456789abcdef ` + toServer
	buildVM    = `cd "$VM"; sandbox vm build `
)

var effects = map[string][]effect{
	"run": {
		{`--command 'echo $((1+1))x'`, `sandbox run FLAG`, "2x"},
		{`--tty`, `sandbox run FLAG -c 'test -t 1 && echo terminal'`, "terminal"},
		{`--no-tty`, `script -qc "sandbox run FLAG -c 'test -t 1 || echo pipes'" /dev/null`, "pipes"},
		{`--json`, `sandbox run FLAG -- true`, `"exit_code":0`},
		{`--diff`, `sandbox run FLAG -c 'echo new >f'; ls | wc -l`, "+new\n0"},
		{`--apply`, `sandbox run --cow FLAG -c 'echo new >f'; cat f`, "new"},
		{`--skip-ignored`, `echo f >.gitignore; sandbox run --apply FLAG -- touch f g; echo [ * ]`, "[ g ]"},
		{`--save out`, inImage + `--image "$SAVED" FLAG -- "$BUSYBOX" touch made; ` + inImage + `--image ./out -- "$BUSYBOX" ls`, "made"},
		{`--policy p.toml`, `printf 'version = 1\nenv = ["A=set"]' >p.toml; sandbox run FLAG -- env`, "A=set"},
		{`--workspace "$OUTSIDE"`, `sandbox run FLAG -- touch made; ls "$OUTSIDE"`, "made"},
		{`--no-workspace`, `sandbox run FLAG -c 'test "$PWD" = "$HOME" && echo at home'`, "at home"},
		{`--ro "$OUTSIDE"`, `echo seen >"$OUTSIDE/f"; sandbox run FLAG -c "echo lost >$OUTSIDE/f; cat $OUTSIDE/f"`, "seen"},
		{`--rw "$OUTSIDE"`, `sandbox run FLAG -c "echo written >$OUTSIDE/f"; cat "$OUTSIDE/f"`, "written"},
		{`--hide f`, `echo seen >f; sandbox run FLAG -c 'echo "[$(cat f)]"'`, "[]"},
		{`--writable-git`, `git init -q; sandbox run FLAG -c 'echo written >.git/f'; cat .git/f`, "written"},
		{`--cow`, `echo old >f; sandbox run FLAG -c 'echo new >f; cat f'; cat f`, "new\nold"},
		{`--no-toolchains`, `mkdir -p ~/.cargo/bin; cp /bin/true ~/.cargo/bin/cargo; PATH=$PATH:~/.cargo/bin
			sandbox run FLAG -c 'cargo || echo left out'`, "left out"},
		{`--env A=set --env B`, `B=passed sandbox run FLAG -c 'echo $A $B'`, "set passed"},
		{`--user root`, inImage + `--image "$SAVED" FLAG -- "$BUSYBOX" id -un`, "root"},
		{`--image "$SAVED"`, inImage + `FLAG -- "$BUSYBOX" cat /home/app/notes`, "second"},
		{`--platform linux/s390x`, inImage + `--image "$REF" --store "$STORE" --pull never FLAG -- "$BUSYBOX" true; echo $?`, "125"},
		{`--pull never`, inImage + `--image "$SERVED" FLAG -- "$BUSYBOX" true; echo $?`, "125"},
		{`--store "$STORE"`, inImage + `--image "$REF" --pull never FLAG -- "$BUSYBOX" cat notes`, "first"},
		{`--state-dir "$OUTSIDE"`, `sandbox run FLAG --json --apply -c 'touch f; false' >../out; grep -c "$OUTSIDE" ../out
			rm "$(sed 's/.*"patch_file":"\([^"]*\)".*/\1/' ../out)"`, "1\n"},
		{`--timeout 10ms`, `sandbox run FLAG -- sleep 1; echo $?`, "124"},
		{`--grace 1m`, `sandbox run --timeout 2s FLAG -c 'trap "echo warned" TERM; sleep 100 & wait'`, "warned"},
		{`--memory 16M`, `sandbox run --json FLAG -- dd if=/dev/zero of=/dev/null bs=64M count=1`, "out_of_memory"},
		{`--cpus 1.5`, `sandbox run --json FLAG -- true`, `"cgroup"`},
		{`--pids 5`, `sandbox run --json FLAG -- sh -c 'for i in 1 2 3 4 5 6 7 8; do sleep 100 & done'`, `"name":"pids"`},
		{`--disk 1M`, `sandbox run FLAG -c 'head -c 8M /dev/zero >/tmp/f || echo full'`, "full"},
		{`--output-limit 4`, `sandbox run --json FLAG -- printf 123456`, `"stdout":"1256"`},
		{`--cgroup-parent /missing`, `sandbox run --memory 64M FLAG -- true; echo $?`, "125"},
		{`--allow example.com:$HTTP`, toServer + `--allow other.test FLAG` + getHTTP, "served"},
		{`--allow-preset pypi`, `sandbox run --allow other.test --resolve pypi.org=127.0.0.1 --allow-addr 127.0.0.1/32 FLAG -c 'getent ahostsv4 pypi.org && echo found'`, "found"},
		{`--deny example.com`, toServer + `--json --allow example.com:$HTTP FLAG` + getHTTP, `"kind":"host"`},
		{`--allow-addr 127.0.0.1/32`, `sandbox run --resolve example.com=127.0.0.1 --allow example.com:$HTTP FLAG` + getHTTP, "served"},
		{`--host-port $HTTP`, `sandbox run FLAG -- curl -s "http://host.sandbox.internal:$HTTP/"`, "served"},
		{`--secret KEY@example.com:$HTTPS`, withSecret + `--upstream-ca "$CA" FLAG` + getHTTPS, "served with the key"},
		{`--resolve example.com=127.0.0.1`, toServer + `--resolve example.com=127.0.0.2 --allow example.com:$HTTP FLAG` + getHTTP, "served"},
		{`--upstream-ca "$CA"`, withSecret + `--secret KEY@example.com:$HTTPS FLAG` + getHTTPS, "served"},
		{`--host-network`, `sandbox run FLAG -- curl -s "http://127.0.0.1:$HTTP/"`, "served"},
		{`--seccomp-profile p.json`, `echo '{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["uname"], "action": "SCMP_ACT_ERRNO"}]}' >p.json
			sandbox run FLAG -- uname; echo status $?`, "status 1\n"},
		{`--allow-syscall uname`, `sandbox run --deny-syscall uname FLAG -- uname`, "Linux"},
		{`--deny-syscall uname`, `sandbox run FLAG -- uname; echo status $?`, "status 1\n"},
		{`--vm missing`, `sandbox run FLAG -- true 2>&1`, "missing/bundle.json"},
		{`--without seccomp`, `sandbox run FLAG -- grep Seccomp_filters /proc/self/status >a; grep Seccomp_filters /proc/self/status | cmp - a && echo same`, "same"},
		{`--optional cgroup`, `sandbox run --memory 64M --cgroup-parent /missing FLAG -- echo ran`, "ran"},
		{`--disabled`, `sandbox run FLAG -- touch "$OUTSIDE/made"; ls "$OUTSIDE"`, "made"},
		{`--explain`, `touch "$OUTSIDE/f"; sandbox run --json FLAG -- cat "$OUTSIDE/f"`, `"kind":"path"`},
		{`--quiet`, `echo "[$(sandbox run --timeout 10ms FLAG -- sleep 100 2>&1)]"`, "[]"},
		{`--verbose`, toServer + `--allow example.com:$HTTP FLAG` + getHTTP + ` 2>&1`, "example.com"},
	},
	"doctor": {
		{`--json`, `sandbox doctor FLAG`, `"ok":true`},
		{`--vm missing`, `sandbox doctor FLAG; echo status $?`, "status 1"},
		{`--state-dir /proc`, `sandbox doctor FLAG | grep ^overlay`, "unavailable"},
		{`--cgroup-parent /missing`, `sandbox doctor FLAG`, "/missing"},
	},
	"image pull": {
		{`--store "$OUTSIDE"`, `sandbox image pull FLAG "$SERVED"; sandbox image list --store "$OUTSIDE"`, "/served:v1"},
		{`--platform linux/s390x`, `sandbox image pull FLAG "$SERVED" >/dev/null; echo $?`, "125"},
	},
	"image list": {
		{`--store "$STORE"`, `sandbox image list FLAG`, storedRef},
		{`--json`, `sandbox image list FLAG`, "[]"},
	},
	"image prune": {
		{`--store "$STORE"`, `sandbox image prune FLAG`, storedRef},
		{`--unused-for 999999h`, `sandbox image prune --json --store "$STORE" FLAG`, "[]"},
		{`--json`, `sandbox image prune FLAG`, "[]"},
	},
	"vm build": {
		{`--image "$SAVED"`, buildVM + `--kernel vmlinux --guest guest --modules m FLAG out; cat out/bundle.json`, "GREETING=hello"},
		{`--kernel vmlinux`, buildVM + `--image "$SAVED" --guest guest --modules m FLAG out; cat out/bundle.json`, "6.12.0-test"},
		{`--modules m`, buildVM + `--image "$SAVED" --kernel vmlinux --guest guest FLAG out; ls out`, "bundle.json"},
		{`--guest guest`, `PATH=${PATH%%:*}; ` + buildVM + `--image "$SAVED" --kernel vmlinux --modules m FLAG out; echo out/*`, "initramfs.cpio"},
	},
}

func (e effect) name() string { return strings.Fields(e.flag)[0][2:] }

// The mcp subcommand has no cases here: it shares run's flags, and TestMCPCalls uses
// one of them.
func TestFlagsTakeEffect(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	testbox.New(t)
	for _, program := range []string{"curl", "git", "script"} {
		testenv.Program(t, program)
	}
	servers := serve(t)
	for command, flags := range releasedFlags(t) {
		if command == "mcp" {
			continue
		}
		for name := range flags {
			t.Run(command+"/"+name, func(t *testing.T) {
				t.Parallel()
				i := slices.IndexFunc(effects[command], func(e effect) bool { return e.name() == name })
				if i < 0 {
					t.Fatal("the flag has no case")
				}
				effects[command][i].check(t, servers)
			})
		}
	}
}

func (e effect) check(t *testing.T, servers []string) {
	if slices.Contains([]string{"memory", "cpus", "pids", "cgroup-parent"}, e.name()) {
		testbox.New(t, sandbox.WithCgroup(cgroup.Limits{Memory: 64 << 20, CPUs: 1, PIDs: 64}))
	}
	for _, flag := range []string{e.flag, ""} {
		sh := newShell(t).withImages()
		sh.env = append(sh.env, servers...)
		sh.env = append(sh.env, "VM="+unpack(t, "bundle"))
		script := strings.ReplaceAll(e.script, "FLAG", flag)
		if out := sh.output(script); strings.Contains(out, e.want) != (flag != "") {
			t.Errorf("%s\nprinted %q; want %q with the flag, and only then", script, out, e.want)
		}
	}
}

// serve starts servers on loopback, and returns the variables that lead to them.
func serve(t *testing.T) []string {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "served")
		if r.Header.Get("Key") == "0123456789abcdef" {
			fmt.Fprint(w, " with the key")
		}
	})
	plain, secure := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	ca := t.TempDir() + "/ca.pem"
	must(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o644))
	img := imagetest.Image(t, v1.Config{}, imagetest.Tar(t, imagetest.File("file", "")))
	return []string{
		fmt.Sprint("HTTP=", plain.Listener.Addr().(*net.TCPAddr).Port),
		fmt.Sprint("HTTPS=", secure.Listener.Addr().(*net.TCPAddr).Port),
		"CA=" + ca,
		"SERVED=" + imagetest.Push(t, imagetest.Registry(t, nil), "served:v1", img),
	}
}
