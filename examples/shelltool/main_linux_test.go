package main

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestOnlyAYesChangesTheDirectory(t *testing.T) {
	for answer, want := range map[string]string{"y\n": "new\n", "n\n": "old\n", "": "old\n"} {
		dir := t.TempDir()
		for name, content := range map[string]string{"file": "old\n", ".gitignore": "*.o\n"} {
			if err := os.WriteFile(dir+"/"+name, []byte(content), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		scripts := []string{`echo new > file; touch file.o; printf '\033[2K\n' > trick`, "tr a-z A-Z < file; exit 3"}
		var out strings.Builder
		err := run(t.Context(), dir, scripts, strings.NewReader(answer), &out)
		if errors.Is(err, sandbox.ErrUnsupported) {
			testenv.Lacks(t, "overlay", err.Error())
		}
		if err != nil {
			t.Fatal(err)
		}
		for _, part := range []string{"NEW\n[exit code 3", "-old\n+new\n", `+\x1b[2K`, "Apply 2 changes?"} {
			if !strings.Contains(out.String(), part) {
				t.Errorf("no %q in:\n%s", part, &out)
			}
		}
		if got, _ := os.ReadFile(dir + "/file"); string(got) != want {
			t.Errorf("after the answer %q the file holds %q, want %q", answer, got, want)
		}
		if _, err := os.Stat(dir + "/file.o"); err == nil {
			t.Error("an ignored file, which the diff did not show, was applied")
		}
	}
}

// afterReply is an output that calls do once the first reply has been written.
type afterReply struct {
	io.Writer
	do func()
}

func (w *afterReply) Write(p []byte) (int, error) {
	if w.do != nil {
		w.do()
		w.do = nil
	}
	return w.Writer.Write(p)
}

func TestUndoTakesBackScriptsButNotThePersonsEdit(t *testing.T) {
	dir := t.TempDir()
	// Like an editor, save replaces the file by a rename.
	save := func(content string) {
		if err := errors.Join(os.WriteFile(dir+"/notes~", []byte(content), 0o644), os.Rename(dir+"/notes~", dir+"/notes")); err != nil {
			t.Fatal(err)
		}
	}
	save("first\n")
	scripts := []string{"cat notes; echo 1 > n", "cat notes; echo 2 > n", "rm n notes", "undo", "undo", "cat n notes", "undo", "undo"}
	var out strings.Builder
	err := run(t.Context(), dir, scripts, strings.NewReader(""), &afterReply{&out, func() { save("second\n") }})
	if errors.Is(err, sandbox.ErrUnsupported) {
		testenv.Lacks(t, "overlay", err.Error())
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, part := range []string{"echo 1 > n\nfirst\n", "echo 2 > n\nsecond\n", "cat n notes\n1\nsecond\n", "$ undo\nerror: ", "No changes.\n"} {
		if !strings.Contains(out.String(), part) {
			t.Errorf("no %q in:\n%s", part, &out)
		}
	}
}
