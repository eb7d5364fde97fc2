package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/rootfs"
)

func Example() {
	// Optional lets this run on any Linux host. Without it, a layer that the
	// host lacks is an error.
	sb, err := sandbox.New(sandbox.Optional(sandbox.Namespaces, sandbox.Landlock, sandbox.Seccomp))
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Close()

	cmd := sandbox.Shell("tr a-z A-Z; exit 3")
	cmd.Stdin = strings.NewReader("hello")
	res, err := sb.Run(context.Background(), cmd)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(res.Stdout), res.ExitCode)
	// Output: HELLO 3
}

// A build that may write only to its project, and reach only Go's module proxy.
func ExampleNew() {
	sb, err := sandbox.New(
		sandbox.WithWorkspace("."),
		sandbox.WithToolchains(),
		sandbox.WithCgroup(cgroup.Limits{Memory: 2 << 30, CPUs: 2, PIDs: 512}),
		sandbox.WithEgressPolicy(egress.Policy{Allow: []string{"proxy.golang.org", "sum.golang.org"}}),
	)
	if errors.Is(err, sandbox.ErrUnsupported) {
		log.Fatal("this host lacks a layer: ", err) // with the cause and the remedy
	} else if err != nil {
		log.Fatal(err)
	}
	defer sb.Close()

	res, err := sb.Run(context.Background(), sandbox.Command("go", "test", "./..."))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s", res.Stdout)
	for _, d := range res.Denials {
		fmt.Println(d, d.Option)
	}
}

// A timeout is a result, with the output so far.
func ExampleSandbox_Run_timeout() {
	sb, err := sandbox.New(sandbox.Optional(sandbox.Namespaces, sandbox.Landlock, sandbox.Seccomp))
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Close()

	cmd := sandbox.Command("sleep", "300")
	cmd.Timeout = 100 * time.Millisecond
	res, err := sb.Run(context.Background(), cmd)
	fmt.Println(res.Reason, res.ExitCode, err)
	// Output: timed_out 137 <nil>
}

func ExampleSandbox_Open() {
	ctx := context.Background()
	sb, err := sandbox.New(sandbox.Optional(sandbox.Namespaces, sandbox.Landlock, sandbox.Seccomp))
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Close()
	s, err := sb.Open(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()

	if err := s.WriteFile(ctx, "fruit", []byte("pear\napple\n"), 0o644); err != nil {
		log.Fatal(err)
	}
	if _, err := s.Run(ctx, sandbox.Shell("sort fruit > sorted")); err != nil {
		log.Fatal(err)
	}
	sorted, err := s.ReadFile(ctx, "sorted")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s", sorted)
	// Output:
	// apple
	// pear
}

func ExampleSandbox_Wrap() {
	sb, err := sandbox.New(sandbox.Optional(sandbox.Namespaces, sandbox.Landlock, sandbox.Seccomp))
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Close()

	cmd := exec.Command("sh", "-c", "printf hello; exit 3")
	if err := sb.Wrap(cmd); err != nil {
		log.Fatal(err)
	}
	out, err := cmd.Output()
	fmt.Printf("%s, %v\n", out, err)
	// Output: hello, exit status 3
}

// A dry run: see what a command would do to a directory, and then apply it.
func ExampleSession_Changes() {
	ctx := context.Background()
	sb, err := sandbox.New(sandbox.WithWorkspace(".", rootfs.CopyOnWrite()), sandbox.WithToolchains())
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Close()
	s, err := sb.Open(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()

	if _, err := s.Run(ctx, sandbox.Command("gofmt", "-w", ".")); err != nil {
		log.Fatal(err)
	}
	changes, err := s.Changes(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer changes.Close()
	if err := changes.Diff(os.Stdout); err != nil {
		log.Fatal(err)
	}
	if err := changes.Apply(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExampleProbe() {
	report, err := sandbox.Probe(context.Background(), sandbox.WithCgroup(cgroup.Job))
	if err != nil {
		log.Fatal(err)
	}
	if l := report.Layer(sandbox.Cgroup); !l.Enforced {
		fmt.Printf("no limits here: %s; %s\n", l.Cause, l.Remedy)
	}
}
