package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/policy"
)

// Defaults that fit in a model's context and within a client's own timeout.
const (
	mcpOutputLimit = 16 << 10
	mcpTimeout     = 2 * time.Minute
)

// mcpDetachAfter leaves a margin below the 60 seconds that many clients wait for a call. Tests
// shorten it.
var mcpDetachAfter = 45 * time.Second

func init() {
	register(command{
		name: "mcp", summary: "Serve one persistent sandbox over the Model Context Protocol",
		help: `The server uses standard input and output. Its tools run commands and jobs, read,
search, edit and patch files, show the changes and undo them.
--apply and --save take effect when the client disconnects. With --cow
or --diff but without --apply, the changes are then kept as a patch file. With
--session they stay in that session, where the server's whole life counts as one run.`,
		setup: func(set *pflag.FlagSet) action {
			flags := newSandboxFlags(set)
			return func(ctx context.Context, _ []string) error { return serveMCP(ctx, flags) }
		},
	})
}

func serveMCP(ctx context.Context, flags *sandboxFlags) error {
	ctx = showCopies(ctx, flags.quiet)
	// A client may close its pipes and send SIGTERM at the same moment. Catch both
	// SIGTERM and SIGPIPE, so that the server lives to keep the work.
	serving, stop := interruptible(ctx)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	defer flags.release()
	p, err := flags.load(serving)
	if err != nil {
		return err
	}
	p.Limits.Output = cmp.Or(p.Limits.Output, mcpOutputLimit)
	sb, err := flags.newSandbox(serving, p)
	if err != nil {
		return err
	}
	defer closeSandbox(sb)
	if err := flags.takePorts(sb, p); err != nil {
		return err
	}
	flags.review.diff, flags.review.keep = false, copyOnWrite(p)
	d, err := flags.review.open(serving, sb, p, new(reviewOutcome))
	if err != nil {
		return err
	}
	defer func() { d.release() }()
	flags.publish(d.session)
	if d.lasting != nil {
		if err := d.lasting.beginRun(serving, d.session); err != nil {
			return err
		}
	}
	if d.keptDir != "" {
		flags.warn("if this server is killed, what its commands wrote stays in %s/", shellWord(d.keptDir))
	}

	t := newTools(d.session, p)
	t.applies = d.apply
	t.serve(serving)
	t.settleJobs(ctx)
	if d.lasting != nil {
		d.lasting.endRun(t.called.Load())
	}
	if d.lasting != nil && !d.apply {
		flags.warn("the work stays in session %s", d.lasting.name)
	} else if d.keep {
		err = d.editsFirst(serving, &t.calls)
	}
	// Ignore signals for as long as a client usually waits before SIGKILL, because the
	// save may still finish in that time. A signal after that cancels it.
	saving, cancel := context.WithCancel(ctx)
	defer cancel()
	time.AfterFunc(mcpKillTime-time.Since(t.left), func() {
		signaled, stop := interruptible(saving)
		defer stop()
		<-signaled.Done()
		cancel()
	})
	return errors.Join(err, d.image(saving, t.obstacle(nil)))
}

// copyOnWrite reports whether writes to the workspace stay out of the host's
// directory.
func copyOnWrite(p *policy.Policy) bool {
	w := p.Workspace
	return !w.None && (w.CopyOnWrite || w.Copy || w.InImage || p.VM.Bundle != "" && !slices.Contains(p.Without, sandbox.MicroVM))
}

func (t *tools) instructions() string {
	text := fmt.Sprintf("These tools act inside a sandbox whose working directory is %s.", t.set.Session().Workdir())
	if copyOnWrite(t.policy) {
		text += " Edits there go to a private copy."
	}
	n := t.policy.Network
	hosts := slices.Concat(n.Allow, n.Presets)
	for _, s := range n.Secrets {
		hosts = append(hosts, s.Hosts...)
	}
	switch {
	case n.Host || t.policy.Disabled:
	case len(hosts) == 0:
		text += " It cannot reach the internet."
	default:
		text += fmt.Sprintf(" It can reach only these hosts: %.2000s.", strings.Join(hosts, ", "))
	}
	return text + " Only the user can lift a denial, by restarting this server with the flag that the denial names."
}
