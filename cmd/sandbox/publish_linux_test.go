package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
)

// farewell is more than the sockets between a server and its client hold at first.
var farewell = strings.Repeat("bye\n", 1<<18)

// answerOnce sends one client farewell, and returns without waiting for it to be read.
func answerOnce(port string) error {
	l, err := net.Listen("tcp4", "127.0.0.1:"+port)
	if err != nil {
		return err
	}
	conn, err := l.Accept()
	if err == nil {
		_, err = io.WriteString(conn, farewell)
	}
	return err
}

func TestPublicationsAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		"3000": "{127.0.0.1:3000 3000}", " 80:3000/tcp ": "{127.0.0.1:80 3000}", "0:3000": "{127.0.0.1:0 3000}",
		"localhost:80:3000": "{127.0.0.1:80 3000}", "0.0.0.0:80:3000": "{0.0.0.0:80 3000}", "[::1]:80:3000": "{[::1]:80 3000}",
		"": "", "0": "", "80:": "", ":80": "", "70000": "", "80:70000": "", "53/udp": "", "1-5": "", "a.test:80:80": "", "0.0.0.0:80": "",
	} {
		pub, err := parsePublication(text)
		if got := fmt.Sprintf("{%s %d}", pub.host, pub.port); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q: %s, %v", text, got, err)
		}
	}
}

func TestPublish(t *testing.T) {
	u := userWith(t)
	cmd := u.command("run", "--ro", self(), "-p", "0:3000", "-c", inside("answer", "3000"))
	stderr, err := cmd.StderrPipe()
	must(t, err)
	must(t, cmd.Start())
	said, _ := bufio.NewReader(stderr).ReadString('\n')
	_, address, _ := strings.Cut(strings.TrimSpace(said), "published at ")
	if !strings.HasPrefix(address, "127.0.0.1:") {
		t.Fatalf("it said %q", said)
	}
	conn, err := net.Dial("tcp", address)
	must(t, err)
	defer conn.Close()
	if got, err := io.ReadAll(conn); err != nil || string(got) != farewell {
		t.Errorf("got %d bytes of %d, %v", len(got), len(farewell), err)
	}
	must(t, cmd.Wait())

	busy, err := net.Listen("tcp4", "127.0.0.1:0")
	must(t, err)
	defer busy.Close()
	port := strconv.Itoa(busy.Addr().(*net.TCPAddr).Port)
	u.run("-p", port, "echo", "ran").want(exitFailed, "already in use").prints("")
	u.sandbox("mcp", "--policy", u.write("p.toml", "version = 1\nnetwork.publish = ['"+port+"']")).want(exitFailed, "already in use")
	u.run("--host-network", "-p", port, "true").want(exitFailed, "already in use")
	must(t, busy.Close())
	u.run("--host-network", "-p", port, "true").want(0, "the host's already")
}

func TestEventsFile(t *testing.T) {
	u := userWith(t)
	log := filepath.Join(u.home, "events.jsonl")
	kinds := func() (text string) {
		data, _ := os.ReadFile(log)
		for line := range strings.Lines(string(data)) {
			var e sandbox.Event
			if json.Unmarshal([]byte(line), &e) != nil {
				return text + "torn"
			}
			text += string(e.Kind) + " "
		}
		return text
	}
	killed := u.command("run", "--events", "~/events.jsonl", "sleep", "300")
	must(t, killed.Start())
	eventually(t, func() bool { return kinds() == "open start " }, kinds)
	must(t, killed.Process.Kill())
	_ = killed.Wait()
	u.run("--policy", u.write("p.toml", "version = 1\nevents = '~/events.jsonl'"), "--apply", "touch", "new").want(0)
	if info, _ := os.Stat(log); kinds() != "open start open start exit apply close " || info.Mode() != 0o600 {
		t.Errorf("the log has mode %v, and %s", info.Mode(), kinds())
	}

	u.run("--events", "events.jsonl", "echo", "ran").want(exitFailed, "could rewrite").prints("")
	u.run("--policy", u.write("p.toml", "version = 1\nevents = '~/.bash_profile'"), "true").want(exitFailed, ".jsonl")
	must(t, os.WriteFile(filepath.Join(u.home, "data.jsonl"), []byte("{}\n"), 0o644))
	u.run("--policy", u.write("p.toml", "version = 1\nevents = '~/data.jsonl'"), "true").want(exitFailed, "something other than events")
}
