package release

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbox/sandbox/internal/test/testbox"
)

func (s *shell) mcp(flags string) *mcp.ClientSession {
	testbox.New(s.t)
	cmd := s.command("exec sandbox mcp " + flags)
	cmd.Stderr = s.t.Output()
	transport := &mcp.CommandTransport{Command: cmd, TerminateDuration: time.Minute}
	client, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(s.t.Context(), transport, nil)
	must(s.t, err)
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

func toJSON[T *mcp.Tool | *mcp.CallToolResult](t *testing.T, value T) string {
	data, err := json.Marshal(value)
	must(t, err)
	return string(data)
}

func TestMCPSchemas(t *testing.T) {
	list, err := newShell(t).mcp("").ListTools(t.Context(), nil)
	must(t, err)
	var released []*mcp.Tool
	must(t, json.Unmarshal([]byte(read(t, "testdata/json/mcp-tools.json")), &released))
	for _, want := range released {
		t.Run(want.Name, func(t *testing.T) {
			i := slices.IndexFunc(list.Tools, func(tool *mcp.Tool) bool { return tool.Name == want.Name })
			if i < 0 {
				t.Fatal("the tool is gone")
			}
			got, want := toJSON(t, list.Tools[i]), toJSON(t, want)
			prose := slices.DeleteFunc(slices.Collect(maps.Keys(leavesOf(t, want))), func(path string) bool {
				return !strings.HasSuffix(path, ".description")
			})
			checkJSON(t, got, want, prose...)

			const required = ".inputSchema.required[]"
			if names := leavesOf(t, got)[required]; len(names) > len(leavesOf(t, want)[required]) {
				t.Errorf("a released call lacks some of %s", names)
			}
		})
	}
}

func TestMCPCalls(t *testing.T) {
	sh := newShell(t)
	client := sh.mcp("--apply")
	const patch = `diff --git a/dir/a b/dir/a\nnew file mode 100644\n` +
		`index 0000000000000000000000000000000000000000..ce013625030ba8dba906f756967f9e9ca394464a\n--- /dev/null\n+++ b/dir/a\n@@ -0,0 +1,1 @@\n+hello\n`
	for _, call := range []struct{ tool, arguments, want string }{
		{"write_file", `{"path":"dir/a","content":"hello\n"}`, `{"content":[{"type":"text"}]}`},
		{"read_file", `{"path":"dir/a","offset":1}`, `{"content":[{"type":"text","text":"ello\n"}]}`},
		{"read_file", `{"path":"missing"}`, `{"isError":true}`},
		{"run", `{"command":"cat dir/a; echo b | tee b >&2; exit 3"}`, `{"content":[{"type":"text"}],"structuredContent":{
			"exit_code":3,"reason":"exited","stdout":"hello\n","stderr":"b\n","stdout_dropped":0,"stderr_dropped":0,"layers":[],"denials":[],"usage":{}}}`},
		{"run", `{"command":"sleep 100","timeout_seconds":0.01}`, `{"structuredContent":{"reason":"timed_out"}}`},
		{"diff", `{"paths":["dir"],"offset":0}`, `{"content":[{"type":"text","text":"` + patch + `"}]}`},
	} {
		res, err := client.CallTool(t.Context(), &mcp.CallToolParams{Name: call.tool, Arguments: json.RawMessage(call.arguments)})
		must(t, err)
		checkJSON(t, toJSON(t, res), call.want)
		if res.IsError && !strings.Contains(call.want, "isError") {
			t.Errorf("%s %s: %s", call.tool, call.arguments, toJSON(t, res))
		}
	}
	must(t, client.Close())
	if got := read(t, sh.dir, "dir/a"); got != "hello\n" {
		t.Errorf("--apply left %q", got)
	}
}
