package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/policy"
	"github.com/sandbox/sandbox/rootfs"
)

// mcpDenials is how many denials the run tool lists.
const mcpDenials = 10

// tools are the MCP server's tools, over one session.
type tools struct {
	session *sandbox.Session
	policy  *policy.Policy
	limit   int // bytes of each stream, and of each part of a text
	calls
}

func newTools(session *sandbox.Session, p *policy.Policy) *tools {
	return &tools{session: session, policy: p, limit: int(p.Limits.Output)}
}

type runInput struct {
	Command        string  `json:"command" jsonschema:"a script for bash, or for sh where there is no bash"`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" jsonschema:"end the command after this long"`
}

type readInput struct {
	Path   string `json:"path" jsonschema:"absolute, or relative to the working directory"`
	Offset int    `json:"offset,omitempty" jsonschema:"the byte to start at, for the next part"`
}

type writeInput struct {
	Path    string `json:"path" jsonschema:"absolute, or relative to the working directory"`
	Content string `json:"content" jsonschema:"the file's whole new text"`
}

type diffInput struct {
	Paths  []string `json:"paths,omitempty" jsonschema:"only these files and directories, relative to the working directory"`
	Offset int      `json:"offset,omitempty" jsonschema:"the byte to start at, for the next part"`
}

func textResult(text string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}

func (t *tools) execute(ctx context.Context, cmd sandbox.Cmd, seconds float64) (*sandbox.Result, error) {
	ceiling := time.Duration(t.policy.Limits.Timeout)
	cmd.Timeout, cmd.Grace = cmp.Or(ceiling, mcpTimeout), time.Duration(t.policy.Limits.Grace)
	if seconds > 0 {
		seconds = min(seconds, cmp.Or(ceiling, 24*time.Hour).Seconds())
		cmd.Timeout = max(time.Millisecond, time.Duration(seconds*float64(time.Second)))
	}
	return t.session.Run(ctx, cmd)
}

func (t *tools) run(ctx context.Context, _ *mcp.CallToolRequest, in runInput) (*mcp.CallToolResult, sandbox.Result, error) {
	switch {
	case strings.TrimSpace(in.Command) == "":
		return nil, sandbox.Result{}, errors.New("command is empty")
	case in.TimeoutSeconds < 0:
		return nil, sandbox.Result{}, errors.New("timeout_seconds is negative")
	}
	res, err := t.calls.run(func() (*sandbox.Result, error) { return t.execute(ctx, sandbox.Shell(in.Command), in.TimeoutSeconds) })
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
	return textResult(strings.Join(lines, "\n")), forJSON(*res), nil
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
		half := min(t.limit/2, len(kept))
		text = fmt.Sprintf("%s\n[... %d bytes left out ...]\n%s", kept[:half], dropped, kept[half:])
	}
	// JSON spends six bytes on a control character, and a model gains nothing from it.
	return strings.Map(func(r rune) rune {
		if r < ' ' && !strings.ContainsRune("\t\n\r\x1b", r) {
			return '?'
		}
		return r
	}, strings.ToValidUTF8(text, "?"))
}

func (t *tools) readFile(ctx context.Context, _ *mcp.CallToolRequest, in readInput) (*mcp.CallToolResult, any, error) {
	data, err := t.session.ReadFile(ctx, in.Path)
	if err != nil {
		return nil, nil, err
	}
	if bytes.IndexByte(data, 0) >= 0 || !utf8.Valid(data) {
		return nil, nil, fmt.Errorf("%s is not UTF-8 text (%d bytes); inspect it with the run tool", in.Path, len(data))
	}
	w := t.newWindow(in.Offset)
	_, _ = w.Write(data)
	return w.result()
}

func (t *tools) writeFile(ctx context.Context, _ *mcp.CallToolRequest, in writeInput) (*mcp.CallToolResult, any, error) {
	t.writing.Add(1)
	defer t.writing.Add(-1)
	// Do not let a cancel interrupt the write. It is short, and a half-written file
	// would be worse than a finished one.
	if err := t.session.WriteFile(context.WithoutCancel(ctx), in.Path, []byte(in.Content), 0o666); err != nil {
		return nil, nil, err
	}
	return textResult(fmt.Sprintf("wrote %d bytes to %s", len(in.Content), in.Path)), nil, nil
}

// gitDiff is the script behind the diff tool when the workspace is not
// copy-on-write. It shows untracked files without "git add", because .git is
// read-only.
const gitDiff = `git rev-parse --git-dir >/dev/null || exit
base=$(git rev-parse -q --verify HEAD || git hash-object -t tree /dev/null)
git diff --no-ext-diff --no-color --relative "$base" -- "$@" || exit
git ls-files -z --others --exclude-standard -- "$@" | xargs -0 -r -n 1 git diff --no-ext-diff --no-color --no-index -- /dev/null
exit 0`

func (t *tools) diff(ctx context.Context, _ *mcp.CallToolRequest, in diffInput) (*mcp.CallToolResult, any, error) {
	w := t.newWindow(in.Offset)
	write := t.diffByGit
	if copyOnWrite(t.policy) {
		write = t.diffOfCopy
	}
	if err := write(ctx, w, in.Paths); err != nil {
		return nil, nil, err
	}
	if w.total == 0 {
		return textResult("no changes"), nil, nil
	}
	return w.result()
}

func (t *tools) diffOfCopy(ctx context.Context, w *window, paths []string) error {
	changes, err := t.session.UnignoredChanges(ctx)
	if err != nil {
		return err
	}
	defer changes.Close()
	defer context.AfterFunc(ctx, func() { _ = changes.Close() })() // which stops Diff
	var opts []rootfs.ChangeOption
	if len(paths) > 0 {
		opts = append(opts, rootfs.Only(paths...))
	}
	return changes.Diff(w, opts...)
}

func (t *tools) diffByGit(ctx context.Context, w *window, paths []string) error {
	res, err := t.execute(ctx, sandbox.Cmd{Args: append([]string{"sh", "-c", gitDiff, "sh"}, paths...), Stdout: w}, 0)
	if err == nil && res.ExitCode != 0 {
		err = fmt.Errorf("diff needs a git repository, or a server started with --cow: %.500s", bytes.TrimSpace(res.Stderr))
	}
	return err
}

// window is a writer that keeps at most limit bytes, starting at offset, and counts
// the total.
type window struct {
	offset, limit, total int
	part                 []byte
}

func (t *tools) newWindow(offset int) *window {
	return &window{offset: offset, limit: max(2*t.limit, utf8.UTFMax)}
}

func (w *window) Write(p []byte) (int, error) {
	rest := p[min(len(p), max(0, w.offset-w.total)):]
	w.part = append(w.part, rest[:min(len(rest), w.limit-len(w.part))]...)
	w.total += len(p)
	return len(p), nil
}

// result returns the kept part. If more follows, the part ends at a line break, or
// failing that at a character boundary. The note on how to get the next part is a
// separate content block, so that it cannot be mistaken for the file's text.
func (w *window) result() (*mcp.CallToolResult, any, error) {
	if w.offset < 0 || w.offset > w.total {
		return nil, nil, fmt.Errorf("offset %d is not between 0 and %d", w.offset, w.total)
	}
	end := len(w.part)
	if w.offset+end == w.total {
		return textResult(string(w.part)), nil, nil
	}
	if line := bytes.LastIndexByte(w.part, '\n'); line >= 0 {
		end = line + 1
	}
	for start := end - 1; start > 0 && start > end-utf8.UTFMax; start-- {
		if utf8.RuneStart(w.part[start]) {
			if !utf8.FullRune(w.part[start:end]) {
				end = start
			}
			break
		}
	}
	res := textResult(string(w.part[:end]))
	note := fmt.Sprintf("[%d of %d bytes remain; call again with offset %d]", w.total-w.offset-end, w.total, w.offset+end)
	res.Content = append(res.Content, &mcp.TextContent{Text: note})
	return res, nil, nil
}
