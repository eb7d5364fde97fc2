package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

const workerVar = "SANDBOX_TEST_WORKER"

func TestMain(m *testing.M) {
	if os.Getenv(workerVar) != "" {
		main()
		return
	}
	m.Run()
}

// cluster is a development server on loopback.
type cluster struct {
	client.Client
	address string
}

func startCluster(t *testing.T) cluster {
	testenv.Heavy(t)
	program := testenv.Program(t, "temporal")
	if sb, err := sandbox.New(); errors.Is(err, sandbox.ErrUnsupported) {
		testenv.Lacks(t, "namespaces", err.Error())
	} else if err == nil {
		_ = sb.Close()
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	c := cluster{address: listener.Addr().String()}
	_ = listener.Close()
	_, port, _ := net.SplitHostPort(c.address)

	server := exec.Command(program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port,
		"--log-level", "error", "--dynamic-config-value", "frontend.enableServerVersionCheck=false")
	server.Env = []string{"HOME=" + t.TempDir(), "TEMPORAL_VERSION_CHECK_DISABLED=1"}
	startLogged(t, server)
	quiet := log.NewStructuredLogger(slog.New(slog.DiscardHandler))
	eventually(t, "the server answers", func() bool {
		c.Client, err = client.Dial(client.Options{HostPort: c.address, Logger: quiet})
		return err == nil
	})
	t.Cleanup(c.Close)
	eventually(t, "the namespace exists", func() bool {
		_, err := c.DescribeTaskQueueEnhanced(t.Context(), client.DescribeTaskQueueEnhancedOptions{TaskQueue: "any"})
		return err == nil
	})
	return c
}

// startLogged starts a process that ends with the test, and whose output is shown
// if the test fails.
func startLogged(t *testing.T, cmd *exec.Cmd) {
	var out strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &out
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("%s:\n%.4000s", cmd.Args, &out)
		}
	})
}

// node is a worker process. Its policy gives jobs $MARK, a number that sleep
// accepts and that no other process has in its arguments.
type node struct {
	*os.Process
	mark string
}

func (c cluster) startWorker(t *testing.T, flags ...string) node {
	mark := fmt.Sprintf("300.%d%d", os.Getpid(), time.Now().UnixNano())
	file := t.TempDir() + "/policy.toml"
	if err := os.WriteFile(file, fmt.Appendf(nil, "version = 1\nenv = [\"MARK=%s\"]\n", mark), 0o644); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("/proc/self/exe", append([]string{"-address", c.address, "-queue", t.Name(), "-policy", file, "-slots", "4"}, flags...)...)
	cmd.Env = append(os.Environ(), workerVar+"=1")
	startLogged(t, cmd)
	return node{cmd.Process, mark}
}

// sleepers returns the pids of the `sleep $MARK` processes in the worker's sandboxes.
func (n node) sleepers() []string {
	var pids []string
	names, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, name := range names {
		if args, _ := os.ReadFile(name); strings.Contains(string(args), n.mark) {
			pids = append(pids, filepath.Base(filepath.Dir(name)))
		}
	}
	return pids
}

// patience bounds every wait, so that a hang fails.
const patience = 2 * time.Minute

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}
