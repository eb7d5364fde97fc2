package sandboxtest_test

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/sandboxtest"
)

func TestFakeRoutesOutput(t *testing.T) {
	reply := sandboxtest.Reply{Result: sandbox.Result{Stdout: []byte("out"), Stderr: []byte("err")}}
	fake := &sandboxtest.Fake{Script: []sandboxtest.Reply{reply, reply, reply}}
	if got := sandboxtest.Output(t, fake, sandbox.Cmd{}); got != "out" {
		t.Errorf("captured %q", got)
	}
	if res := sandboxtest.Run(t, fake, sandbox.Cmd{MergeOutput: true}); string(res.Stdout) != "outerr" || res.Stderr != nil {
		t.Errorf("merged %+v", res)
	}
	var written strings.Builder
	res := sandboxtest.Run(t, fake, sandbox.Cmd{Stdout: &written})
	if written.String() != "out" || res.Stdout != nil || string(res.Stderr) != "err" {
		t.Errorf("wrote %q, and returned %+v", written.String(), res)
	}
}

func TestFakeErrors(t *testing.T) {
	fake := &sandboxtest.Fake{Script: []sandboxtest.Reply{
		{Err: exec.ErrNotFound},
		{Err: sandbox.ErrClosed, Result: sandbox.Result{Reason: sandbox.Canceled}},
	}}
	cmd := sandbox.Command("tool")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if res, err := fake.Run(ended, cmd); res != nil || !errors.Is(err, context.Canceled) {
		t.Errorf("with a cancelled context: %v, %v", res, err)
	}
	if res, err := fake.Run(t.Context(), cmd); res != nil || !errors.Is(err, exec.ErrNotFound) {
		t.Errorf("a command that never started: %v, %v", res, err)
	}
	if res, err := fake.Run(t.Context(), cmd); res == nil || !errors.Is(err, sandbox.ErrClosed) {
		t.Errorf("a partial result: %v, %v", res, err)
	}
	if res, err := fake.Run(t.Context(), cmd); res != nil || err == nil {
		t.Errorf("after the script: %v, %v", res, err)
	}
	if n := len(fake.Commands()); n != 3 {
		t.Errorf("recorded %d commands, want 3", n)
	}
}
