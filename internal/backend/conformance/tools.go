package conformance

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/internal/test/testbox"
)

// editsAndSearches covers the calls that only package agenttools makes.
func (f *fixture) editsAndSearches(t *testing.T) {
	var many, wantMany strings.Builder
	for line := 1; line <= 300; line++ {
		many.WriteString("x\n")
		fmt.Fprintf(&wantMany, "many:%d:x\n", line)
	}
	dir := testbox.MakeTree(t, map[string]string{
		".gitignore": "*.log\n", "a.log": "old\n", "run": "#!/bin/sh\necho old\n", "d/b.txt": "one\nold\n", "gone": "old\n", "many": many.String(),
	})
	s, ctx := testbox.Open(t, f.New(t, sandbox.WithWorkspace(dir))), t.Context()
	set := agenttools.New(s)
	testbox.Output(t, s, `ln run hard && ln -s d link && mkfifo fifo`)
	want := func(text string) func(agenttools.Found, error) {
		return func(found agenttools.Found, err error) {
			t.Helper()
			if err != nil || found.String() != text {
				t.Errorf("got %q, %v; want %q", found, err, text)
			}
		}
	}
	want("d/b.txt\ngone\nhard\nlink\nmany\nrun\n")(set.Glob(ctx, agenttools.GlobArgs{Pattern: "[a-z]*"}))
	want("d/b.txt:2:old\ngone:1:old\nhard:2:echo old\nrun:2:echo old\n")(set.Grep(ctx, agenttools.GrepArgs{Pattern: "old"}))
	want(wantMany.String())(set.Grep(ctx, agenttools.GrepArgs{Pattern: "^x", Path: "many"}))
	_, err := set.Grep(ctx, agenttools.GrepArgs{Pattern: "x", Path: "missing"})
	wantError(t, "a search of nothing", err, fs.ErrNotExist)

	_, errEdit := set.EditFile(ctx, agenttools.EditFileArgs{Path: "run", OldText: "old", NewText: "a longer text"})
	_, errPatch := set.ApplyPatch(ctx, agenttools.ApplyPatchArgs{
		Patch: "*** Begin Patch\n*** Update File: link/b.txt\n*** Move to: e/c.txt\n-one\n*** Delete File: gone\n*** End Patch",
	})
	must(t, errEdit, errPatch)
	testbox.WantOutput(t, s, "a longer text\nold", `./hard && cat e/c.txt && ls -A d && test ! -e gone`)
}
