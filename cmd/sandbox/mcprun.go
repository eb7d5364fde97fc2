package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/internal/agent/modeltext"
	"github.com/sandbox/sandbox/internal/spec"
)

// mcpDenials is how many denials the run tool lists.
const mcpDenials = 10

type runInput struct {
	Command        string  `json:"command" jsonschema:"a script for bash, or for sh where there is no bash"`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" jsonschema:"end the command after this long"`
}

func (t *tools) command(in runInput) sandbox.Cmd {
	cmd, ceiling := sandbox.Shell(in.Command), time.Duration(t.policy.Limits.Timeout)
	cmd.Timeout, cmd.Grace = cmp.Or(ceiling, mcpTimeout), time.Duration(t.policy.Limits.Grace)
	if in.TimeoutSeconds > 0 {
		seconds := min(in.TimeoutSeconds, cmp.Or(ceiling, 24*time.Hour).Seconds())
		cmd.Timeout = max(time.Millisecond, time.Duration(seconds*float64(time.Second)))
	}
	return cmd
}

// run is the one tool that is not from package agenttools. It keeps the streams apart, and
// answers with JSON too.
func (t *tools) run(ctx context.Context, _ *mcp.CallToolRequest, in runInput) (*mcp.CallToolResult, sandbox.Result, error) {
	switch {
	case strings.TrimSpace(in.Command) == "":
		return nil, sandbox.Result{}, errors.New("command is empty")
	case in.TimeoutSeconds < 0:
		return nil, sandbox.Result{}, errors.New("timeout_seconds is negative")
	}
	var res *sandbox.Result
	step, err := t.set.Step(ctx, fmt.Sprintf("run %.80q", in.Command), func(ctx context.Context) (err error) {
		ended := t.begin()
		defer func() { ended(endingOf(res, err)) }()
		res, err = t.set.Session().Run(ctx, t.command(in))
		return err
	})
	if err != nil {
		return nil, sandbox.Result{}, err
	}
	if len(res.Denials) > mcpDenials {
		more := sandbox.Denial{Kind: sandbox.DeniedMore}
		for _, d := range res.Denials[mcpDenials:] {
			more.Count += d.Count
		}
		res.Denials = append(res.Denials[:mcpDenials], more)
	}
	stdout, stderr := t.markGap(res.Stdout, res.StdoutDropped), t.markGap(res.Stderr, res.StderrDropped)
	res.Stdout, res.Stderr = []byte(stdout), []byte(stderr)

	lines := []string{fmt.Sprintf("exit code %d", res.ExitCode)}
	if res.Reason != sandbox.Exited {
		lines[0] += " (" + strings.ReplaceAll(string(res.Reason), "_", " ") + ")"
	}
	for _, d := range res.Denials {
		lines = append(lines, "sandbox: "+describeDenial(d))
	}
	for _, stream := range [][2]string{{"stdout", stdout}, {"stderr", stderr}} {
		if stream[1] != "" {
			lines = append(lines, stream[0]+":", strings.TrimSuffix(stream[1], "\n"))
		}
	}
	return inBlocks(agenttools.Reply{Text: strings.Join(lines, "\n"), Notes: step.Notes}), forJSON(*res), nil
}

// runOutputSchema describes what the run tool returns. The SDK would derive a
// schema from the fields of sandbox.Result, which are not its JSON keys.
func runOutputSchema() *jsonschema.Schema {
	schema, err := jsonschema.For[spec.ResultJSON](nil)
	if err != nil {
		panic(err) // as mcp.AddTool does for a type that has no schema
	}
	// forJSON leaves these out.
	dropProperties(schema, "stdout_base64", "stderr_base64")
	dropProperties(schema.Properties["denials"].Items, "option")
	return schema
}

func dropProperties(schema *jsonschema.Schema, names ...string) {
	for _, name := range names {
		delete(schema.Properties, name)
	}
	schema.PropertyOrder = slices.DeleteFunc(schema.PropertyOrder, func(name string) bool { return slices.Contains(names, name) })
}

// markGap returns a captured stream as text for a model, with a note where its
// middle was dropped.
func (t *tools) markGap(kept []byte, dropped int64) string {
	text := string(kept)
	if dropped > 0 {
		half := min(int(t.policy.Limits.Output)/2, len(kept))
		text = fmt.Sprintf("%s\n[... %d bytes left out ...]\n%s", kept[:half], dropped, kept[half:])
	}
	return modeltext.Clean(text)
}
