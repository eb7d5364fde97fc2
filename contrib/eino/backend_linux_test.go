package einotools_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cloudwego/eino/adk/filesystem"

	"github.com/sandbox/sandbox/agenttools"
	einotools "github.com/sandbox/sandbox/contrib/eino"
	"github.com/sandbox/sandbox/internal/test/agentloop"
	"github.com/sandbox/sandbox/internal/test/testbox"
)

// eino's own backend is the reference for what the interface means. The set's pages are small here,
// so most results take several.
func TestBackendAgreesWithEinos(t *testing.T) {
	set := agentloop.Open(t, t.TempDir(), agenttools.WithOutputLimit(512))
	ctx, dir := t.Context(), set.Session().Workdir()
	backends := []filesystem.Backend{einotools.NewBackend(set), filesystem.NewInMemoryBackend()}
	files := map[string]string{
		"a.go": "package a\n\nfunc A() {\n\treturn\n}\n// end", "b.py": "def b():\n    RETURN\n", "empty": "",
		"sub/c.go": "package c\nfunc C() {}\n", "sub/deep/d.rs": "fn d() {}\n",
		"many.txt": strings.Repeat("a row\nbetween\n", 100), "wide.txt": strings.Repeat("w", 200_000) + "\nnarrow\n",
	}
	for i := range 25 {
		files[fmt.Sprint("lots/a-file-with-a-long-name-", i)] = "x"
	}
	agree := func(request any, do func(filesystem.Backend) (any, error)) {
		t.Helper()
		got, err := do(backends[0])
		want, wantErr := do(backends[1])
		if (err == nil) != (wantErr == nil) || err == nil && fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%.200s:\n got %.500s, %v\nwant %.500s, %v", fmt.Sprintf("%+v", request), fmt.Sprint(got), err, fmt.Sprint(want), wantErr)
		}
	}
	// Times differ, and so does the size of a directory.
	comparable := func(infos []filesystem.FileInfo, err error) (any, error) {
		for i, info := range infos {
			if _, err := time.Parse(time.RFC3339, info.ModifiedAt); err != nil {
				t.Error(err)
			}
			if infos[i].ModifiedAt = ""; info.IsDir {
				infos[i].Size = 0
			}
		}
		slices.SortFunc(infos, func(a, b filesystem.FileInfo) int { return strings.Compare(a.Path, b.Path) })
		return infos, err
	}

	for name, content := range files {
		agree(name, func(b filesystem.Backend) (any, error) {
			return nil, b.Write(ctx, &filesystem.WriteRequest{FilePath: dir + "/" + name, Content: content})
		})
	}
	for _, req := range []filesystem.EditRequest{
		{OldString: "def", NewString: "async def"}, {OldString: "missing", NewString: "x"}, {NewString: "x"},
		{OldString: " ", NewString: "_"}, {OldString: "  ", NewString: "\t", ReplaceAll: true},
	} {
		req.FilePath = dir + "/b.py"
		agree(req, func(b filesystem.Backend) (any, error) { return nil, b.Edit(ctx, &req) })
	}
	for _, name := range (texts{"a.go", "b.py", "empty", "many.txt", "wide.txt", "missing", "sub"}) {
		for _, lines := range [][2]int{{0, 0}, {-1, 2}, {2, 0}, {2, 1}, {3, 100}, {500, 1}, {2, math.MaxInt}} {
			req := filesystem.ReadRequest{FilePath: dir + "/" + name, Offset: lines[0], Limit: lines[1]}
			agree(req, func(b filesystem.Backend) (any, error) { return b.Read(ctx, &req) })
		}
	}
	for _, path := range (texts{"", "/sub/", "/a.go"}) {
		agree(path, func(b filesystem.Backend) (any, error) {
			return comparable(b.LsInfo(ctx, &filesystem.LsInfoRequest{Path: dir + path}))
		})
	}
	for _, req := range []filesystem.GlobInfoRequest{
		{Pattern: "*.go"}, {Pattern: "**/*.go"}, {Pattern: "**"}, {Pattern: "*/?.go"}, {Pattern: "[ab].*"}, {Pattern: "*.none"},
		{Pattern: "*.go", Path: "/sub/"}, {Pattern: dir + "/sub/**/*.rs"},
	} {
		req.Path = dir + req.Path
		agree(req, func(b filesystem.Backend) (any, error) { return comparable(b.GlobInfo(ctx, &req)) })
	}
	for _, req := range []filesystem.GrepRequest{
		{Pattern: "return"}, {Pattern: "return", CaseInsensitive: true}, {Pattern: "a row"}, {Pattern: "nowhere"}, {}, {Pattern: "("},
		{Pattern: `func \w`, Path: "/sub"}, {Pattern: "func", Path: "/a.go"}, {Pattern: `\(`, Glob: "*.go"}, {Pattern: `\(`, Glob: "sub/**"},
		{Pattern: `\(`, FileType: "rust"}, {Pattern: `\(`, FileType: "go", Glob: "sub/**"},
		{Pattern: "return", BeforeLines: 1}, {Pattern: "func A|return", BeforeLines: 9, AfterLines: 9}, {Pattern: "return", AfterLines: -1},
		{Pattern: `\{\n\s+return`, EnableMultiline: true}, {Pattern: `C\nFUNC`, EnableMultiline: true, CaseInsensitive: true, Glob: "*.go"},
	} {
		req.Path = dir + req.Path
		agree(req, func(b filesystem.Backend) (any, error) { return b.GrepRaw(ctx, &req) })
	}
}

func TestBackendFollowsTheHost(t *testing.T) {
	dir := t.TempDir()
	backend := einotools.NewBackend(agentloop.Open(t, dir))
	for _, content := range (texts{"first", "second"}) {
		testbox.AddFiles(t, dir, map[string]string{"f": content})
		if infos, err := backend.LsInfo(t.Context(), &filesystem.LsInfoRequest{}); err != nil || len(infos) != 1 || infos[0].Size != int64(len(content)) {
			t.Errorf("got %v, %v", infos, err)
		}
		if got, err := backend.Read(t.Context(), &filesystem.ReadRequest{FilePath: "f"}); err != nil || got.Content != content {
			t.Errorf("got %v, %v", got, err)
		}
	}
}

func TestBackendRefusesToCutAResult(t *testing.T) {
	backend := einotools.NewBackend(agentloop.Open(t, testbox.MakeTree(t, map[string]string{
		"big": strings.Repeat(strings.Repeat("x", 1023)+"\n", 9<<10), "rows": strings.Repeat("y\n", 10_001),
	})))
	if _, err := backend.Read(t.Context(), &filesystem.ReadRequest{FilePath: "big"}); err == nil {
		t.Error("9 MiB were read at once")
	}
	if got, err := backend.Read(t.Context(), &filesystem.ReadRequest{FilePath: "big", Offset: 9 << 10, Limit: 1}); err != nil || len(got.Content) != 1023 {
		t.Errorf("the last line: %v", err)
	}
	if _, err := backend.GrepRaw(t.Context(), &filesystem.GrepRequest{Pattern: "y", Path: "rows"}); err == nil {
		t.Error("10,001 matches were returned")
	}
}

func TestExecute(t *testing.T) {
	backend := einotools.NewBackend(agentloop.Open(t, t.TempDir(), agenttools.WithOutputLimit(512)))
	execute := func(req filesystem.ExecuteRequest) *filesystem.ExecuteResponse {
		t.Helper()
		response, err := backend.Execute(t.Context(), &req)
		if err != nil {
			t.Fatal(err)
		}
		return response
	}
	if got := execute(filesystem.ExecuteRequest{Command: "echo out; echo err >&2; exit 3"}); got.Output != "out\nerr\n" || *got.ExitCode != 3 || got.Truncated {
		t.Errorf("got %+v", got)
	}
	if got := execute(filesystem.ExecuteRequest{Command: "printf %05000d 1"}); !got.Truncated || *got.ExitCode != 0 || len(got.Output) > 1000 {
		t.Errorf("got %+v", got)
	}
	if got := execute(filesystem.ExecuteRequest{Command: "while :; do :; done", RunInBackendGround: true}); got.ExitCode != nil || !strings.Contains(got.Output, "job") {
		t.Errorf("got %+v", got)
	}
}
