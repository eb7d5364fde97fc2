package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/internal/agent/toolargs"
	"github.com/sandbox/sandbox/policy"
)

// tools are the MCP server's tools, over one session.
type tools struct {
	set    *agenttools.Set
	policy *policy.Policy
	calls
}

func newTools(session *sandbox.Session, p *policy.Policy) *tools {
	set := agenttools.New(session, agenttools.WithOutputLimit(int(p.Limits.Output)), agenttools.WithDetachAfter(mcpDetachAfter))
	return &tools{set: set, policy: p, calls: calls{jobs: map[int]time.Time{}}}
}

func (t *tools) server() *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "sandbox", Version: version()}, &mcp.ServerOptions{Instructions: t.instructions()})
	server.AddReceivingMiddleware(t.guard, t.noteCalls)
	mcp.AddTool(server, &mcp.Tool{
		Name: "run", OutputSchema: runOutputSchema(), Annotations: t.annotations("run", false),
		Description: "Run a shell command in the sandbox, and return its exit code, its two output streams and what the sandbox refused it, also as JSON. " +
			"Each call is a new shell in the working directory, with no input. Prefer the shell tool, which keeps its state and can wait for long commands.",
	}, t.run)
	for _, tool := range t.set.Tools() {
		described := &mcp.Tool{Name: tool.Name, Description: tool.Description, InputSchema: tool.Schema, Annotations: t.annotations(tool.Name, tool.ReadOnly)}
		switch tool.Name {
		case "shell":
			addTyped(server, described, t.shell, t.commandResult)
		case "job_output":
			addTyped(server, described, t.set.JobOutput, t.commandResult)
		case "job_kill":
			addTyped(server, described, t.set.JobKill, t.commandResult)
		case "read_file":
			addTyped(server, described, t.set.ReadFile, inBlocks)
		case "write_file":
			addTyped(server, described, t.writeFile, inBlocks)
		case "diff":
			addTyped(server, described, t.set.Diff, inBlocks)
		default:
			server.AddTool(described, t.plain(tool))
		}
	}
	return server
}

func (t *tools) annotations(name string, readOnly bool) *mcp.ToolAnnotations {
	runsCommands := name == "run" || name == "shell"
	return &mcp.ToolAnnotations{
		ReadOnlyHint: readOnly, DestructiveHint: new(!readOnly),
		IdempotentHint: name == "write_file" || name == "job_kill",
		OpenWorldHint:  new(runsCommands && t.hasNetwork()),
	}
}

func (t *tools) hasNetwork() bool {
	n := t.policy.Network
	return n.Host || t.policy.Disabled || len(n.Allow)+len(n.Presets)+len(n.Secrets)+len(n.HostPorts)+len(n.Requests) > 0
}

// addTyped adds a tool of whose reply the server needs more than the text.
func addTyped[A, R any](server *mcp.Server, tool *mcp.Tool, method func(context.Context, A) (R, error), result func(R) *mcp.CallToolResult) {
	schema := toolargs.Schema[A]()
	if tool.Name == "diff" {
		tool.InputSchema = schema // the released schema lets paths be null
	}
	server.AddTool(tool, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		args, err := toolargs.Decode[A](tool.Name, schema, req.Params.Arguments)
		if err != nil {
			return toolError(err), nil
		}
		reply, err := method(ctx, args)
		if err != nil {
			return toolError(err), nil
		}
		return result(reply), nil
	})
}

func (t *tools) plain(tool agenttools.Tool) mcp.ToolHandler {
	return func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if !tool.ReadOnly {
			defer t.begin()(ending{})
		}
		reply, err := tool.Call(ctx, req.Params.Arguments)
		if err != nil && tool.Name == "undo" && !copyOnWrite(t.policy) && !t.policy.Workspace.None {
			err = fmt.Errorf("%w; the user can restart this server with --cow", err)
		}
		if err != nil {
			return toolError(err), nil
		}
		return inBlocks(agenttools.Reply{Text: reply}), nil
	}
}

// toolError is an error for the model to read, and not one of the protocol.
func toolError(err error) *mcp.CallToolResult {
	res := new(mcp.CallToolResult)
	res.SetError(err)
	return res
}

// inBlocks gives each note a content block of its own, so that it cannot be mistaken for a file's text.
func inBlocks(reply agenttools.Reply) *mcp.CallToolResult {
	res := &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: reply.Text}}}
	for _, note := range reply.Notes {
		res.Content = append(res.Content, &mcp.TextContent{Text: "[" + note + "]"})
	}
	return res
}

func (t *tools) writeFile(ctx context.Context, args agenttools.WriteFileArgs) (agenttools.Reply, error) {
	defer t.begin()(ending{})
	return t.set.WriteFile(ctx, args)
}

func (t *tools) shell(ctx context.Context, args agenttools.ShellArgs) (out agenttools.Output, err error) {
	ended := t.begin()
	defer func() {
		if err == nil && out.Result == nil {
			ended(ending{job: out.Job})
		} else {
			ended(endingOf(out.Result, err))
		}
	}()
	return t.set.Shell(ctx, args)
}

// commandResult adds the flags that would lift the command's denials, and records a job's end.
func (t *tools) commandResult(out agenttools.Output) *mcp.CallToolResult {
	if out.Result != nil {
		t.jobEnded(out.Job, out.Result.Reason != sandbox.Exited)
		if flags := advisedFlags(out.Result.Denials[:min(len(out.Result.Denials), mcpDenials)]); len(flags) > 0 {
			out.Notes = append(out.Notes, fmt.Sprintf("the user can restart this server with %.2000s", strings.Join(flags, " ")))
		}
	}
	return inBlocks(agenttools.Reply{Text: out.String()})
}

// settleJobs records what became of the jobs whose end the client has not read.
func (t *tools) settleJobs(ctx context.Context) {
	t.mu.Lock()
	jobs := slices.Collect(maps.Keys(t.jobs))
	t.mu.Unlock()
	for _, job := range jobs {
		out, err := t.set.JobOutput(ctx, agenttools.JobOutputArgs{Job: job})
		t.jobEnded(job, err != nil || out.Result == nil || out.Result.Reason != sandbox.Exited)
	}
}
