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

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/fault"
	"github.com/sandbox/sandbox/policy"
	"github.com/sandbox/sandbox/rootfs"
)

// Defaults that suit a model's context and a client's patience.
const (
	mcpOutputLimit = 16 << 10
	mcpTimeout     = 2 * time.Minute
)

// Clients close the server's input, send TERM after two seconds and KILL after
// four. Work that is not done by mcpLandingTime stops, so that it can tidy up.
const mcpLandingTime = 2500 * time.Millisecond

func init() {
	register(command{
		name: "mcp", summary: "Serve one lasting sandbox over the Model Context Protocol",
		help: `The server speaks on standard input and output. Its tools are run, read_file,
write_file and diff. --apply and --save act when the client leaves; under --cow
or --diff without --apply, the changes are then kept as a patch file.`,
		setup: func(set *pflag.FlagSet) action {
			flags := newSandboxFlags(set)
			return func(ctx context.Context, _ []string) error { return serveMCP(ctx, flags) }
		},
	})
}

func serveMCP(ctx context.Context, flags *sandboxFlags) error {
	p, err := flags.load()
	if err != nil {
		return err
	}
	p.Limits.Output = cmp.Or(p.Limits.Output, mcpOutputLimit)
	// A client may close its pipes and send TERM at once; its work is still to be kept.
	serving, stop := interruptible(ctx)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	sb, err := flags.newSandbox(serving, p)
	if err != nil {
		return err
	}
	defer closeSandbox(sb)
	flags.review.diff, flags.review.keep = false, copyOnWrite(p)
	l, err := flags.review.open(serving, sb, p, new(reviewed))
	if err != nil {
		return err
	}
	defer func() { l.release() }()
	if l.net != "" {
		flags.warn("if this server is killed, what its commands wrote stays in %s/", shellWord(l.net))
	}

	t := newTools(l.session, p)
	t.serve(serving)
	hurry, cancel := afterSignalAnd(serving, mcpLandingTime-time.Since(t.left))
	defer cancel()
	obstacle := ""
	if t.cutShort() {
		obstacle = "a command was cut short"
	}
	if l.keep {
		err = l.editsFirst(hurry, obstacle)
	}
	saving, stopSaving := interruptible(ctx)
	defer stopSaving()
	return errors.Join(err, l.image(saving, obstacle))
}

// afterSignalAnd returns a context that ends once signaled has ended and d has
// passed. A client that sends no signal is waiting, and gets all the work done.
func afterSignalAnd(signaled context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(signaled))
	time.AfterFunc(d, func() { context.AfterFunc(signaled, cancel) })
	return ctx, cancel
}

// editsFirst lands the files that git does not ignore, and only then the others,
// which can be a thousand times as many and can be built again.
func (l *landing) editsFirst(ctx context.Context, obstacle string) error {
	edits, err := l.changes(ctx, true)
	if err != nil {
		return err
	}
	defer edits.Close()
	// A file cannot take the place of a directory that still holds ignored files.
	replacesDirectory := func(c rootfs.Change) bool { return c.Kind == rootfs.Modified && c.OldMode.IsDir() }
	if l.apply && !l.skipIgnored && slices.ContainsFunc(l.out.Changes, replacesDirectory) {
		return l.workspace(ctx, obstacle, nil)
	}
	if l.apply {
		err = l.applyOrKeep(ctx, edits, obstacle)
	} else {
		err = l.keepPatch(ctx, edits)
	}
	err = errors.Join(err, l.keepLeftOut(ctx, edits))
	if l.skipIgnored {
		return err
	}
	errIgnored := l.ignoredToo(ctx)
	if kept, ok := errors.AsType[*fault.Kept](errIgnored); ok && ctx.Err() != nil {
		say("there was no time for the files that git ignores, which are kept in %s", shellWord(kept.Dir))
		return err
	}
	if errIgnored != nil {
		errIgnored = fmt.Errorf("of the files that git ignores: %w", errIgnored)
	}
	return errors.Join(err, errIgnored)
}

// ignoredToo takes the ignored files where the edits went.
func (l *landing) ignoredToo(ctx context.Context) error {
	landed := len(l.out.Changes)
	all, err := l.changes(ctx, false)
	if err != nil {
		return err
	}
	defer all.Close()
	switch {
	case l.out.Applied != nil && *l.out.Applied:
		err = l.applyOrKeep(ctx, all, "")
	case len(l.out.Changes) > landed:
		err = l.keepPatch(ctx, all)
	}
	return errors.Join(err, l.keepLeftOut(ctx, all))
}

func copyOnWrite(p *policy.Policy) bool {
	w := p.Workspace
	return !w.None && (w.CopyOnWrite || w.InImage || p.VM.Bundle != "" && !slices.Contains(p.Without, sandbox.MicroVM))
}

func (t *tools) server() *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "sandbox", Version: version()}, &mcp.ServerOptions{Instructions: t.instructions()})
	server.AddReceivingMiddleware(t.guard)
	readOnly := &mcp.ToolAnnotations{ReadOnlyHint: true}
	mcp.AddTool(server, &mcp.Tool{
		Name: "run",
		Description: "Run a shell command in the sandbox, and return its exit code, its output and what the sandbox refused it. " +
			"Each call is a new shell in the working directory, with no input. Files and background processes last between calls.",
	}, t.run)
	mcp.AddTool(server, &mcp.Tool{
		Name: "read_file", Annotations: readOnly,
		Description: "Read a text file in the sandbox. A long one comes in parts.",
	}, t.readFile)
	mcp.AddTool(server, &mcp.Tool{
		Name: "write_file", Annotations: &mcp.ToolAnnotations{IdempotentHint: true},
		Description: "Create or replace a file in the sandbox, with its parent folders.",
	}, t.writeFile)
	mcp.AddTool(server, &mcp.Tool{
		Name: "diff", Annotations: readOnly,
		Description: "Show the workspace's changes as a patch, without files that git ignores. A long one comes in parts.",
	}, t.diff)
	return server
}

func (t *tools) instructions() string {
	text := fmt.Sprintf("These tools act inside a sandbox whose working directory is %s.", t.session.Workdir())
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
