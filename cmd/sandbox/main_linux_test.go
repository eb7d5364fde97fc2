package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// roleVar makes the test binary the sandbox command, or a program to run inside.
const roleVar = "SANDBOX_TEST_ROLE"

func TestMain(m *testing.M) {
	var err error
	switch os.Getenv(roleVar) {
	case "":
		os.Exit(m.Run())
	case "cli":
		if wait, err := time.ParseDuration(os.Getenv(detachVar)); err == nil {
			mcpDetachAfter = wait
		}
		main()
	case "trace":
		err = unix.PtraceCont(1, 0)
		if errors.Is(err, unix.ESRCH) {
			err = nil // the call reached the kernel
		}
	case "socket":
		err = openSocket(os.Args[1])
	case "setcap":
		err = raiseSetFCap()
	case "answer":
		err = answerOnce(os.Args[1])
	case "fetch":
		err = fetch(os.Args[1])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func fetch(url string) error {
	req, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	req.Header.Set("X-Key", os.Getenv("API_KEY"))
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		return errors.New(res.Status)
	}
	_, err = io.Copy(os.Stdout, res.Body)
	return err
}

var self = sync.OnceValue(func() string {
	path, err := os.Executable()
	if err != nil {
		panic(err)
	}
	// A test that runs itself again as nobody cannot enter the directory of go test's binary.
	if _, err := os.Stat(path); err != nil {
		return "/proc/" + strconv.Itoa(os.Getpid()) + "/exe"
	}
	return path
})

// inside is a shell command that plays a role. The sandbox needs --ro self().
func inside(role string, args ...string) string {
	return roleVar + "=" + role + " " + shellWords(append([]string{self()}, args...))
}

var hostReport = sync.OnceValues(func() (sandbox.Report, error) { return sandbox.Probe(context.Background()) })

// user is someone at a shell prompt, in a project's directory.
type user struct {
	t         *testing.T
	home, dir string
	env       []string
}

func newUser(t *testing.T) *user {
	u := &user{t: t, home: t.TempDir(), dir: t.TempDir()}
	u.env = []string{
		roleVar + "=cli", "HOME=" + u.home, "PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", "LANG=C.UTF-8", "GORACE=atexit_sleep_ms=0",
		"GIT_AUTHOR_NAME=t", "GIT_AUTHOR_EMAIL=t@example.test", "GIT_COMMITTER_NAME=t", "GIT_COMMITTER_EMAIL=t@example.test",
	}
	return u
}

// userWith skips the test unless the host has the default layers and these.
func userWith(t *testing.T, layers ...sandbox.Layer) *user {
	t.Helper()
	report, err := hostReport()
	must(t, err)
	for _, l := range append([]sandbox.Layer{sandbox.Namespaces, sandbox.Landlock, sandbox.Seccomp}, layers...) {
		if cause := report.Layer(l).Cause; cause != "" {
			testenv.Lacks(t, string(l), cause)
		}
	}
	return newUser(t)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (u *user) program(name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	u.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env = u.dir, u.env
	return cmd
}

func (u *user) command(args ...string) *exec.Cmd { return u.program(self(), args...) }

type outcome struct {
	t              *testing.T
	args           []string
	stdout, stderr string
	status         int
}

func (u *user) finish(cmd *exec.Cmd) outcome {
	u.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		u.t.Fatal(err)
	}
	return outcome{u.t, cmd.Args[1:], stdout.String(), stderr.String(), shellStatus(cmd.ProcessState)}
}

func (u *user) sandbox(args ...string) outcome {
	u.t.Helper()
	return u.finish(u.command(args...))
}

func (u *user) run(args ...string) outcome {
	u.t.Helper()
	return u.sandbox(append([]string{"run"}, args...)...)
}

// shell runs a script on the host, in which $0 is the sandbox command.
func (u *user) shell(script string, args ...string) outcome {
	u.t.Helper()
	return u.finish(u.program("sh", append([]string{"-c", script, self()}, args...)...))
}

func (u *user) write(name, content string) string {
	u.t.Helper()
	if !filepath.IsAbs(name) {
		name = filepath.Join(u.dir, name)
	}
	must(u.t, os.MkdirAll(filepath.Dir(name), 0o755))
	must(u.t, os.WriteFile(name, []byte(content), 0o755))
	return name
}

// wantFile takes "" for a file that must not exist.
func (u *user) wantFile(name, content string) {
	u.t.Helper()
	data, err := os.ReadFile(filepath.Join(u.dir, name))
	if string(data) != content || (err == nil) != (content != "") {
		u.t.Errorf("%s holds %q (%v), want %q", name, data, err, content)
	}
}

func (o outcome) String() string {
	return fmt.Sprintf("%q: status %d\nstdout: %s\nstderr: %s", o.args, o.status, o.stdout, o.stderr)
}

// want checks the status, and that standard error holds each text.
func (o outcome) want(status int, onStderr ...string) outcome {
	o.t.Helper()
	if o.status != status {
		o.t.Errorf("want status %d from %v", status, o)
	}
	for _, text := range onStderr {
		if !strings.Contains(o.stderr, text) {
			o.t.Errorf("want %q on standard error from %v", text, o)
		}
	}
	return o
}

func (o outcome) prints(stdout string) outcome {
	o.t.Helper()
	if o.stdout != stdout {
		o.t.Errorf("want output %q from %v", stdout, o)
	}
	return o
}

func (o outcome) silent() outcome {
	o.t.Helper()
	if o.stderr != "" {
		o.t.Errorf("want nothing on standard error from %v", o)
	}
	return o
}

func decode[T any](o outcome) (value T) {
	o.t.Helper()
	if err := json.Unmarshal([]byte(o.stdout), &value); err != nil {
		o.t.Fatalf("%v from %v", err, o)
	}
	return value
}

func eventually(t *testing.T, holds func() bool, failure func() string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal(failure())
		}
	}
}
