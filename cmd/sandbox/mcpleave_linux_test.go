package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// rawClient speaks to `sandbox mcp` line by line.
type rawClient struct {
	*exec.Cmd
	t      *testing.T
	in     io.WriteCloser
	out    *bufio.Reader
	stderr bytes.Buffer
}

type rawReply struct {
	ID     json.RawMessage
	Result json.RawMessage
	Error  struct{ Code int }
}

func (u *user) rawClient(flags ...string) *rawClient {
	c := &rawClient{Cmd: u.command(append([]string{"mcp"}, flags...)...), t: u.t}
	c.Stderr = &c.stderr
	in, errIn := c.StdinPipe()
	out, errOut := c.StdoutPipe()
	must(u.t, errors.Join(errIn, errOut, c.Start()))
	c.in, c.out = in, bufio.NewReader(out)
	c.ask(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}`)
	c.send(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return c
}

func (c *rawClient) send(line string) {
	c.t.Helper()
	_, err := fmt.Fprintln(c.in, line)
	must(c.t, err)
}

func (c *rawClient) ask(line string) (reply rawReply) {
	c.t.Helper()
	c.send(line)
	answer, err := c.out.ReadBytes('\n')
	must(c.t, errors.Join(err, json.Unmarshal(answer, &reply)))
	return reply
}

func runCall(id int, script string) string {
	command, _ := json.Marshal(script)
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"run","arguments":{"command":%s}}}`, id, command)
}

// leave closes the server's input, and returns its messages once it has ended.
func (c *rawClient) leave() string {
	_ = c.in.Close()
	_ = c.Wait()
	return c.stderr.String()
}

func TestMCPAnswersBadLines(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	c := userWith(t).rawClient()
	const parseError, invalid = -32700, -32600
	long := strings.Repeat("x", 16<<20)
	for i, bad := range []struct {
		line, id string
		code     int
	}{
		{"hello", "null", parseError},
		{`{"jsonrpc":"2.0","id":`, "null", parseError},
		{`{"jsonrpc":"2.0","id":1,"method":"ping"} and more`, "null", parseError},
		{"\xff\x00", "null", parseError},
		{strings.Repeat("[", 100_000) + strings.Repeat("]", 100_000), "null", parseError},
		{"42", "null", invalid},
		{"[]", "null", invalid},
		{`[{"id":1}]`, "null", invalid},
		{`{"jsonrpc":"1.0","id":"a","method":"ping"}`, `"a"`, invalid},
		{`{"jsonrpc":"2.0","id":{},"method":"ping"}`, "null", invalid},
		{`{"jsonrpc":"2.0","id":7,"method":"ping","params":{"id":1,"x":"` + long + `"}}`, "7", invalid},
		{`{"method":"ping","params":{"x":"` + long + long + `","id":1},"jsonrpc":"2.0","id":8}`, "8", invalid},
	} {
		if reply := c.ask(bad.line); reply.Error.Code != bad.code || string(reply.ID) != bad.id {
			t.Errorf("%.60q: id %s, code %d", bad.line, reply.ID, reply.Error.Code)
		}
		if reply := c.ask("\n\ufeff " + runCall(100+i, "echo alive") + " \r"); !bytes.Contains(reply.Result, []byte("alive")) {
			t.Fatalf("after %.60q: %+v", bad.line, reply)
		}
	}
	if messages := c.leave(); c.ProcessState.ExitCode() != 0 {
		t.Errorf("%v: %s", c.ProcessState, messages)
	}
}

func TestMCPAppliesNoHalfWrittenFile(t *testing.T) {
	testenv.Slow(t)
	const slow = "{ echo first; touch started; sleep 100; echo rest; } >edited"
	for name, start := range map[string]func(c *rawClient){
		"the client leaves": func(c *rawClient) { c.send(runCall(1, slow)) },
		"in the background": func(c *rawClient) { c.ask(runCall(1, slow+" &")) },
		"between two files": func(c *rawClient) {
			c.send(runCall(1, "echo first >edited; touch started; sleep 100; echo rest >added"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			u, state := projectWithFiles(t), t.TempDir()
			c := u.rawClient("--apply", "--state-dir", state)
			start(c)
			c.ask(runCall(2, "until [ -e started ]; do sleep 0.01; done"))
			messages := c.leave()
			u.wantFile("edited", "old\n")
			if !strings.Contains(messages, "applied") {
				t.Errorf("nothing says why: %s", messages)
			}
			u.shell(`git apply "$1"`, named(t, messages, state)).want(0)
			u.wantFile("edited", "first\n")
		})
	}
}

func TestMCPAfterATimeout(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	for script, edited := range map[string]string{"{ echo first; sleep 100; echo rest; } >edited": "old\n", "sleep 100": "new\n", "echo up >server.log; sleep 100": "new\n"} {
		u := projectWithFiles(t)
		c := u.rawClient("--apply", "--state-dir", t.TempDir())
		c.ask(runCall(1, edits))
		// A slow machine may need more than one try to reach the sleep.
		for seconds := 0.2; ; seconds *= 2 {
			call := strings.Replace(runCall(2, strings.Replace(script, "sleep", "echo asleep >&2; sleep", 1)), `"command"`, fmt.Sprint(`"timeout_seconds":`, seconds, `,"command"`), 1)
			if bytes.Contains(c.ask(call).Result, []byte("asleep")) {
				break
			}
		}
		c.ask(runCall(3, "ls"))
		c.leave()
		u.wantFile("edited", edited)
	}
}

func TestMCPAppliesIgnoredFilesForAPatientClient(t *testing.T) {
	testenv.Slow(t)
	for _, mode := range []string{"--apply", "--cow"} {
		u, state := projectWithFiles(t), t.TempDir()
		u.write(".gitignore", "built\n")
		u.write("package/built", "old\n")
		u.write("replaced/built", "old\n")
		c := u.rawClient(mode, "--state-dir", state)
		c.ask(runCall(1, edits+"; echo x >built; rm -r package"))
		messages := c.leave()
		if mode == "--cow" {
			u.shell(`git apply "$1"`, named(t, messages, state)).want(0)
			must(t, os.Remove(keptPatch(t, state)))
		}
		u.wantEdited(true)
		wantNames(t, u.dir, ".gitignore added built edited replaced")
		wantNames(t, state, "")

		c = u.rawClient("--apply", "--state-dir", state)
		c.ask(runCall(1, "rm -r replaced; echo file >replaced"))
		c.leave()
		u.wantFile("replaced", "file\n")
	}
}

func TestTypeScriptClientLosesNoEdit(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	node, modules := testenv.Program(t, "node"), os.Getenv("NODE_PATH")
	if _, err := os.Stat(modules + "/@modelcontextprotocol/sdk"); err != nil {
		testenv.Lacks(t, "mcp-sdk", "NODE_PATH does not lead to npm's @modelcontextprotocol/sdk")
	}
	client, err := filepath.Abs("testdata/client.cjs")
	must(t, err)
	const ignored = 240 * 16
	for _, mode := range []string{"--apply", "--cow"} {
		t.Run(mode, func(t *testing.T) {
			// A busy disk can hold the server up until the client kills it. Nothing may be lost
			// then either, but it takes another try to see the edits delivered.
			for try := 1; ; try++ {
				u, state := projectWithFiles(t), imagetest.TempDir(t)
				u.env = append(u.env, "NODE_PATH="+modules)
				u.write(".gitignore", "build/\n")
				script := edits + "; mkdir build; head -c 240M /dev/urandom | split -b 64k - build/"
				o := u.finish(u.program(node, client, script, self(), "mcp", mode, "--state-dir", state)).want(0)
				t.Log(o.stdout, o.stderr)
				if applied, _ := filepath.Glob(u.dir + "/build/*"); len(applied) != ignored {
					wantKeptAsSaid(t, o.stderr, state, "build", ignored)
					if strings.Contains(o.stdout, "killed") && !strings.Contains(o.stderr, "no time") && try < 3 {
						continue
					}
				}
				if mode == "--cow" {
					u.shell(`git apply "$1"`, keptPatch(t, state)).want(0)
				}
				u.wantEdited(true)
				must(t, os.RemoveAll(u.dir+"/build"))
				wantNames(t, u.dir, ".gitignore added edited")
				return
			}
		})
	}
}

// wantKeptAsSaid checks that each kept directory that the messages name has a directory of n
// files somewhere beneath it.
func wantKeptAsSaid(t *testing.T, messages, state, dir string, n int) {
	t.Helper()
	said := regexp.MustCompile(regexp.QuoteMeta(state)+`/\S*\.kept\S*`).FindAllString(messages, -1)
	if len(said) == 0 {
		t.Errorf("no kept directory is named: %s", messages)
	}
	for _, kept := range said {
		files := map[string]bool{}
		for _, between := range []string{".", "workspace", "checkpointed/workspace"} {
			entries, _ := os.ReadDir(filepath.Join(kept, between, dir))
			for _, entry := range entries {
				files[entry.Name()] = true
			}
		}
		if len(files) != n {
			t.Errorf("%s has %d of the %d files", kept, len(files), n)
		}
	}
}

// A checkpoint moves large writes out of the upper directory, and only a server that lives to
// close its session moves them back.
func TestMCPServerKilledWhileLeavingKeepsLargeWrites(t *testing.T) {
	testenv.Slow(t)
	const files = 200
	for _, pause := range []time.Duration{0, 20 * time.Millisecond, 100 * time.Millisecond} {
		u, state := projectWithFiles(t), imagetest.TempDir(t)
		u.write(".gitignore", "build/\n")
		c := u.rawClient("--apply", "--state-dir", state)
		c.ask(runCall(1, edits+fmt.Sprintf("; mkdir build; head -c %dk /dev/urandom | split -b 4k - build/", 4*files)))
		must(t, c.in.Close())
		time.Sleep(pause)
		_ = c.Process.Kill() // it may have finished
		messages := c.leave()
		if applied, _ := filepath.Glob(u.dir + "/build/*"); len(applied) == files {
			continue
		}
		wantKeptAsSaid(t, messages, state, "build", files)
		u.run("--cow", "--state-dir", state, "true").want(0) // which sweeps
		if united, _ := filepath.Glob(state + "/*.kept/workspace/build/*"); len(united) != files {
			t.Errorf("after a pause of %v and a sweep, %d of the %d files are in the kept workspace", pause, len(united), files)
		}
	}
}

func TestKilledMCPServerKeepsItsEdits(t *testing.T) {
	u, state := projectWithFiles(t), imagetest.TempDir(t)
	c := u.rawClient("--cow", "--state-dir", state)
	c.ask(runCall(1, edits))
	must(t, c.Process.Kill())
	_, kept, _ := strings.Cut(c.leave(), state)
	kept = state + strings.TrimSpace(kept) + "workspace/added"
	wantContent(t, kept, "added\n")
	u.run("--cow", "--state-dir", state, "true").want(0) // which sweeps
	wantContent(t, kept, "added\n")
}

func TestMCPAppliesEditsWhileItsClientReadsNothing(t *testing.T) {
	testenv.Slow(t)
	u := projectWithFiles(t)
	c := u.rawClient("--apply")
	c.ask(runCall(1, edits+"; seq 100000 >/tmp/long"))
	for id := range 10 {
		c.send(fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"read_file","arguments":{"path":"/tmp/long"}}}`, 2+id))
	}
	_, err := c.out.ReadByte()
	must(t, err)
	c.leave()
	u.wantEdited(true)
}
