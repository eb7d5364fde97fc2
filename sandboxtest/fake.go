package sandboxtest

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/sandbox/sandbox"
)

// Fake is a [sandbox.Runner] that runs nothing. It answers each command with the
// next reply of its script, and records the command. It is safe for concurrent use.
type Fake struct {
	// Script holds one reply for each call of Run, in order.
	Script []Reply

	mu       sync.Mutex
	commands []sandbox.Cmd
}

// Reply is a [Fake]'s answer to one command. The zero Reply is a command that
// succeeds and prints nothing.
type Reply struct {
	// Result is how the command ended. An empty Reason means [sandbox.Exited].
	Result sandbox.Result
	// Err is the error that Run returns. The result is then nil, as for a command
	// that never started, unless Result.Reason is set.
	Err error
}

// Run returns the next reply, or an error once the script is used up. As in a real
// sandbox, output goes to the command's writers if it has any, MergeOutput and TTY
// send standard error to standard output, and a context that has ended is an error.
// Run does not read Stdin.
func (f *Fake) Run(ctx context.Context, cmd sandbox.Cmd) (*sandbox.Result, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	f.mu.Lock()
	index := len(f.commands)
	f.commands = append(f.commands, cmd)
	f.mu.Unlock()
	if index >= len(f.Script) {
		return nil, fmt.Errorf("sandboxtest: the script has no reply for command %d, %q", index+1, cmd.Args)
	}

	reply := f.Script[index]
	if reply.Err != nil && reply.Result.Reason == "" {
		return nil, reply.Err
	}
	res := reply.Result
	res.Reason = cmp.Or(res.Reason, sandbox.Exited)
	if cmd.MergeOutput || cmd.TTY != nil {
		res.Stdout, res.Stderr = slices.Concat(res.Stdout, res.Stderr), nil
	}
	errStdout := deliver(&res.Stdout, cmd.Stdout)
	errStderr := deliver(&res.Stderr, cmd.Stderr)
	return &res, cmp.Or(reply.Err, errStdout, errStderr)
}

// deliver moves a stream's output from the result to w, unless w is nil.
func deliver(output *[]byte, w io.Writer) error {
	if w == nil || len(*output) == 0 {
		return nil
	}
	_, err := w.Write(*output)
	*output = nil
	return err
}

// Commands returns the commands that Run has been given, in order.
func (f *Fake) Commands() []sandbox.Cmd {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.commands)
}
