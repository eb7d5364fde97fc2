package sandboxtest_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/sandboxtest"
)

func Example() {
	_ = func(t *testing.T) { // func TestInstaller(t *testing.T)
		s := sandboxtest.Open(t, sandboxtest.New(t, sandbox.WithWorkspace(t.TempDir())))

		sandboxtest.Output(t, s, sandbox.Shell("echo 1.0 > ~/.version"))
		if got := sandboxtest.Output(t, s, sandbox.Shell("cat ~/.version")); got != "1.0\n" {
			t.Errorf("version %q", got)
		}
	}
}

// A timeout is hard to provoke on demand, and easy to script.
func ExampleFake() {
	// The code under test, which runs a project's tests and retries after a timeout.
	runTests := func(ctx context.Context, r sandbox.Runner) (*sandbox.Result, error) {
		res, err := r.Run(ctx, sandbox.Command("make", "test"))
		if err == nil && res.Reason == sandbox.TimedOut {
			return r.Run(ctx, sandbox.Command("make", "test-short"))
		}
		return res, err
	}

	fake := &sandboxtest.Fake{Script: []sandboxtest.Reply{
		{Result: sandbox.Result{Reason: sandbox.TimedOut, ExitCode: 137}},
		{Result: sandbox.Result{Stdout: []byte("PASS")}},
	}}
	res, err := runTests(context.Background(), fake)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", res.Stdout)
	for _, cmd := range fake.Commands() {
		fmt.Println(cmd.Args)
	}
	// Output:
	// PASS
	// [make test]
	// [make test-short]
}
