package e2e

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/namespaces"
)

func TestOrdinaryLinuxInside(t *testing.T) {
	testenv.Slow(t)
	dir := makeTree(t, map[string]string{
		"hi.c":       "#include <stdio.h>\nint main(void) { puts(\"hi from C\"); }\n",
		"test_it.py": "import unittest\nclass T(unittest.TestCase):\n    def test_sum(self): self.assertEqual(1 + 1, 2)\n",
		"it.js":      "require('child_process').exec('echo hi from Node', (e, out) => console.log(out))\n",
	})
	sb := newSandbox(t, sandbox.WithWorkspace(dir))
	for _, c := range []struct{ name, needs, script, want string }{
		{"C", "cc", `cc -o hi hi.c && ./hi`, "hi from C"},
		{"unittest", "python3", `python3 -m unittest 2>&1 | tail -n 1`, "OK"},
		{"Node", "node", `node it.js`, "hi from Node"},
		{"multiprocessing", "python3", `python3 -c 'import multiprocessing as m; print(m.Pool(2).map(abs,[-4,-5]))'`, "[4, 5]"},
		{"pty", "python3", `python3 -c 'import os; print(os.ttyname(os.openpty()[1]))'`, "/dev/pts/0"},
		{"asyncio", "python3", `python3 -c 'import asyncio,time; asyncio.run(asyncio.to_thread(time.sleep,1)); print("woke")'`, "woke"},
		{"account", "python3", `test "$(id -un)" = "$USER" && python3 -c 'import os,pwd; print(pwd.getpwuid(os.getuid()).pw_dir == os.environ["HOME"])'`, "True"},
		{"localhost", "python3", `python3 -c '
import socket
server = socket.create_server(("localhost", 80))
socket.create_connection(("localhost", 80)).send(b"talk")
print(server.accept()[0].recv(4).decode())'`, "talk"},
		{"own name", "getent", `getent hosts "$(uname -n)" | cut -d' ' -f1`, "127.0.1.1"},
		{"private directories", "sh", `touch ~/x /tmp/x /var/tmp/x /dev/shm/x && echo ok`, "ok"},
		{"process substitution", "bash", `cat <(echo through fd) /dev/stdin`, "through fd"},
		{"a new repository", "git", `git init -q /tmp/n && git -C /tmp/n status --porcelain && echo ok`, "ok"},
	} {
		t.Run(c.name, func(t *testing.T) {
			needInside(t, sb, c.needs)
			res := runScript(t, sb, c.script)
			if got := strings.TrimSpace(string(res.Stdout)); res.Err() != nil || got != c.want || len(res.Denials) > 0 {
				t.Errorf("got %q, want %q; %v %v\n%s", got, c.want, res.Err(), res.Denials, res.Stderr)
			}
		})
	}
}

func TestGoLeavesARepositoryClean(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "go")
	testenv.Program(t, "git")
	testenv.Heavy(t)
	dir := makeTree(t, map[string]string{"go.mod": "module m\n\ngo 1.26\n", "m.go": "package m\n"})
	onHost(t, dir, `git init -q && git add . && git commit -qm first`)
	for _, m := range modes[:2] {
		t.Run(m.name, func(t *testing.T) {
			sb := newSandbox(t, append(m.opts, sandbox.WithWorkspace(dir), sandbox.WithToolchains())...)
			wantOutput(t, sb, "", `go vet ./... && touch ~/x "${TMPDIR:-/var/tmp}/x" && git status --porcelain`)
		})
	}
}

func TestThisRepositoryVetsInside(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "go")
	testenv.Heavy(t)
	// A first run outside the sandbox fills the build cache.
	onHost(t, repoRoot, `CGO_ENABLED=0 go vet ./...`)
	sb := newSandbox(t, sandbox.WithWorkspace(repoRoot), sandbox.WithToolchains(), sandbox.WithEnv("CGO_ENABLED=0", "GOFLAGS"))
	wantOutput(t, sb, "", `go vet ./... 2>&1`)
}

func TestServerOfOneCommandServesTheNext(t *testing.T) {
	testenv.Slow(t)
	s := openSession(t, newSandbox(t))
	needInside(t, s, "python3")
	output(t, s, `echo served >f; python3 -m http.server -b 127.0.0.1 8000 &`)
	var conn net.Conn
	eventually(t, "the server listens", func() bool {
		conn, _ = s.Dial(t.Context(), "tcp", "localhost:8000")
		return conn != nil
	})
	defer conn.Close()
	_, _ = io.WriteString(conn, "GET /f HTTP/1.0\r\n\r\n")
	if reply, _ := io.ReadAll(conn); !strings.HasSuffix(string(reply), "served\n") {
		t.Errorf("through Dial: %q", reply)
	}
	wantOutput(t, s, "served", `python3 -c 'import urllib.request as u; print(u.urlopen("http://localhost:8000/f").read().decode())'`)
}

func TestIdentityInside(t *testing.T) {
	sb := newSandbox(t, sandbox.WithUser("4242:43"), sandbox.WithNamespaces(namespaces.Hostname("box")), sandbox.WithWorkspace(t.TempDir()))
	wantOutput(t, sb, "4242 43 box 4242", `touch f; echo $(id -u) $(id -g) $(uname -n) $(stat -c %u f)`)
}

func TestPrivateDirectoriesAreCapped(t *testing.T) {
	sb := newSandbox(t, sandbox.WithNamespaces(namespaces.TempSize(4<<20)))
	output(t, sb, `head -c 3M /dev/zero >/tmp/f`)
	wantRefused(t, sb, `head -c 3M /dev/zero >/tmp/f && head -c 3M /dev/zero >~/f`)
}

func TestPathKeepsWhatExistsInside(t *testing.T) {
	granted, withheld := makeTree(t, map[string]string{"bin/": ""}), t.TempDir()
	t.Setenv("PATH", strings.Join([]string{withheld, granted + "/bin", "relative", "/no/such", "/usr/bin", "/bin"}, ":"))
	wantOutput(t, newSandbox(t, sandbox.WithReadOnly(granted)), granted+"/bin:/usr/bin:/bin", `echo $PATH`)
}
