// Package agentloop holds the task that tests give an agent's tools, whichever way those are
// served: a workspace with a failing test, the calls that mend it, and a model server that
// makes those calls. The modules under contrib use it too.
package agentloop

import (
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/rootfs"
)

// files needs no program but sh.
var files = map[string]string{
	"add.sh": "add() {\n\techo $(($1 - $2))\n}\n",
	"test.sh": `. ./add.sh
sum=$(add 2 3)
if [ "$sum" != 5 ]; then
	echo "FAIL: the sum is $sum" >&2
	exit 1
fi
echo "PASS: the sum is $sum"
`,
}

// Workspace returns a new directory with the failing test. The test fails if the directory is
// different when it ends, so grant it with rootfs.CopyOnWrite.
func Workspace(t testing.TB) string {
	t.Helper()
	dir := testbox.MakeTree(t, files)
	t.Cleanup(func() {
		now := map[string]string{}
		err := fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
			if name != "." {
				now[name] = testbox.HostFile(dir + "/" + name)
			}
			return err
		})
		if err != nil || !maps.Equal(now, files) {
			t.Errorf("the host's files have changed to %q (%v)", now, err)
		}
	})
	return dir
}

// Open returns the tools over a copy-on-write session in dir, which closes with the test.
func Open(t testing.TB, dir string, opts ...agenttools.Option) *agenttools.Set {
	t.Helper()
	return agenttools.New(testbox.Open(t, testbox.New(t, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()))), opts...)
}

// WantFile checks the content of a file in the set's session.
func WantFile(t testing.TB, set *agenttools.Set, name, want string) {
	t.Helper()
	if got, err := set.Session().ReadFile(t.Context(), name); err != nil || string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

// WantNoChanges checks that the set's session has left the workspace as it was.
func WantNoChanges(t testing.TB, set *agenttools.Set) {
	t.Helper()
	if diff, err := set.Diff(t.Context(), agenttools.DiffArgs{}); err != nil || strings.Contains(diff.Text, "diff --git") {
		t.Errorf("files have changed (%v):\n%s", err, diff)
	}
}

// Call is a model's call of a tool.
type Call struct {
	Tool      string
	Arguments json.RawMessage
}

// NewCall returns a call whose arguments are given as names and values in turn.
func NewCall(tool string, arguments ...any) Call {
	object := map[string]any{}
	for i := 0; i < len(arguments); i += 2 {
		object[arguments[i].(string)] = arguments[i+1]
	}
	text, err := json.Marshal(object)
	if err != nil {
		panic(err)
	}
	return Call{tool, text}
}

// Dialect spells the calls that differ between families of tools.
type Dialect struct {
	Read func(path string) Call
	// Edit replaces one whole line, which is given without its newline.
	Edit func(path, oldLine, newLine string) Call
	Run  func(command string) Call
}

// Functions is the dialect of package agenttools.
var Functions = Dialect{
	Read: func(path string) Call { return NewCall("read_file", "path", path) },
	Edit: func(path, oldLine, newLine string) Call {
		return NewCall("edit_file", "path", path, "old_text", oldLine, "new_text", newLine)
	},
	Run: func(command string) Call { return NewCall("shell", "command", command) },
}

// Step is a call, and what its reply must be.
type Step struct {
	Call
	// The reply contains each of Want, and none of Avoid.
	Want, Avoid []string
	// Refused says that the reply is a tool's error. A command that fails is not one.
	Refused bool
}

// Script returns the whole loop: read a failing test, edit, run, undo, edit again, diff.
func Script(d Dialect) []Step {
	const bug, wrongFix, fix = "\techo $(($1 - $2))", "\techo $(($1 * $2))", "\techo $(($1 + $2))"
	test := d.Run("sh test.sh")
	return []Step{
		{Call: d.Read("test.sh"), Want: []string{"sum=$(add 2 3)"}},
		{Call: test, Want: []string{"FAIL: the sum is -1"}},
		{Call: d.Edit("add.sh", bug, wrongFix)},
		{Call: test, Want: []string{"FAIL: the sum is 6"}},
		{Call: NewCall("undo"), Want: []string{"add.sh"}},
		{Call: d.Read("add.sh"), Want: []string{bug}, Avoid: []string{wrongFix}},
		// A model that forgets the undo hears of it, and the loop goes on.
		{Call: d.Edit("add.sh", wrongFix, fix), Want: []string{"add.sh"}, Refused: true},
		{Call: d.Edit("add.sh", bug, fix)},
		{Call: test, Want: []string{"PASS: the sum is 5"}, Avoid: []string{"FAIL"}},
		{Call: NewCall("diff"), Want: []string{"add.sh", "-" + bug, "+" + fix}, Avoid: []string{wrongFix, "test.sh"}},
	}
}

// Check fails the test unless reply is what the step expects. refused says whether it came as
// a tool's error.
func (s Step) Check(t testing.TB, reply string, refused bool) {
	t.Helper()
	if refused != s.Refused {
		t.Errorf("%s %.200s: refused is %v, want %v:\n%.2000s", s.Tool, s.Arguments, refused, s.Refused, reply)
	}
	if refused && len(reply) > 1000 {
		t.Errorf("%s %.200s: the error has %d bytes", s.Tool, s.Arguments, len(reply))
	}
	for _, want := range s.Want {
		if !strings.Contains(reply, want) {
			t.Errorf("%s %.200s: the reply lacks %q:\n%.2000s", s.Tool, s.Arguments, want, reply)
		}
	}
	for _, avoid := range s.Avoid {
		if strings.Contains(reply, avoid) {
			t.Errorf("%s %.200s: the reply has %q:\n%.2000s", s.Tool, s.Arguments, avoid, reply)
		}
	}
}
