package agenttools_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/rootfs"
)

// desk drives the file tools over a workspace. Each call returns the reply, or "error: " and the error.
type desk struct {
	*agenttools.Set
	t   *testing.T
	dir string
}

func deskAt(t *testing.T, dir string, opts ...sandbox.Option) desk {
	return desk{agenttools.New(testbox.Open(t, testbox.New(t, opts...))), t, dir}
}

func newDesk(t *testing.T, files map[string]string, opts ...sandbox.Option) desk {
	dir := testbox.MakeTree(t, files)
	return deskAt(t, dir, append(opts, sandbox.WithWorkspace(dir))...)
}

func newCopyDesk(t *testing.T, files map[string]string) desk {
	dir := testbox.MakeTree(t, files)
	return deskAt(t, dir, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()))
}

func told[R fmt.Stringer](reply R, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	return reply.String()
}

func (d desk) read(path string) string { return d.page(agenttools.ReadFileArgs{Path: path}) }

func (d desk) page(args agenttools.ReadFileArgs) string { return told(d.ReadFile(d.t.Context(), args)) }

func (d desk) write(path, content string) string {
	return told(d.WriteFile(d.t.Context(), agenttools.WriteFileArgs{Path: path, Content: content}))
}

func (d desk) replace(path, oldText, newText string) string {
	return told(d.EditFile(d.t.Context(), agenttools.EditFileArgs{Path: path, OldText: oldText, NewText: newText}))
}

func (d desk) patch(text string) string {
	return told(d.ApplyPatch(d.t.Context(), agenttools.ApplyPatchArgs{Patch: text}))
}

func (d desk) is(got, want string) {
	d.t.Helper()
	if got != want {
		d.t.Errorf("got %.500q, want %.500q", got, want)
	}
}

func (d desk) fails(got, want string) {
	d.t.Helper()
	if !strings.HasPrefix(got, "error: ") || !strings.Contains(got, want) || len(got) > 600 {
		d.t.Errorf("got %.700q, want a short error with %q", got, want)
	}
}

func (d desk) sh(script string) string {
	d.t.Helper()
	return testbox.Output(d.t, d.Session(), script)
}

// state describes every path of the workspace.
func (d desk) state() string {
	d.t.Helper()
	return d.sh(`find . | sort | while read -r f; do stat -c '%N %a' "$f"; if [ -f "$f" ]; then cksum <"$f"; fi; done`)
}

func TestReadFile(t *testing.T) {
	d := newDesk(t, map[string]string{
		"f.txt": "\ufeff1\r\n2\n3\n4", "empty": "", "bin": "a\x00", "latin": "caf\xe9", "dir/": "", "loop": "->loop",
		"long": strings.Repeat("€", 20000) + "\nend\n",
	})
	type args = agenttools.ReadFileArgs
	d.is(d.read("f.txt"), "\ufeff1\r\n2\n3\n4")
	d.is(d.page(args{Path: "f.txt", Line: 2, Lines: 2}), "2\n3\n[lines 2 to 3; 1 of 11 bytes remain; call again with line 4]")
	d.is(d.page(args{Path: "f.txt", Line: 4, Lines: 9}), "4")
	d.is(d.page(args{Path: "f.txt", Offset: 6, Lines: 1}), "2\n[3 of 11 bytes remain; call again with offset 8]")
	d.is(d.page(args{Path: "f.txt", Offset: 3, Lines: 9}), "1\r\n2\n3\n4\n[offset counts bytes, so this starts within a line; for line 3, give line in place of offset]")
	d.is(d.page(args{Path: "f.txt", Offset: 11}), "")
	d.is(d.read("empty"), "[the file is empty]")
	start := strings.Repeat("€", 10922)
	d.is(d.read("long"), start+"\n[27239 of 60005 bytes remain; call again with offset 32766]")
	d.is(d.page(args{Path: "long", Line: 1}), start+
		"\n[line 1 is cut after 32766 bytes; 27239 of 60005 bytes remain; call again with offset 32766 and no line, or with line 2 to skip its rest]")

	d.fails(d.page(args{Path: "f.txt", Line: 5}), "which has 4 lines")
	d.fails(d.page(args{Path: "long", Line: 3}), "which has 2 lines")
	d.fails(d.page(args{Path: "f.txt", Offset: 12}), "offset 12 is not between 0 and 11")
	d.fails(d.page(args{Path: "f.txt", Line: 2, Offset: 1}), "only one")
	d.fails(d.page(args{Path: "f.txt", Lines: -1}), "negative")
	d.sh("mkfifo fifo")
	for path, want := range map[string]string{
		"bin": "not UTF-8 text (2 bytes)", "latin": "not UTF-8", "dir": "is a directory", "F.md": "did you mean f.txt?", "x/y": "no such file",
		"fifo": "not a regular file", "/proc/meminfo": "not a regular file", "loop": "symbolic links", "": "empty", "a\x00": "NUL",
		strings.Repeat("n/", 2000): "no such file",
	} {
		d.fails(d.read(path), want)
	}
}

func TestReadFileReadsOnlyItsPage(t *testing.T) {
	d := newDesk(t, map[string]string{"log": strings.Repeat("a line\n", 200_000)})
	if err := os.Truncate(d.dir+"/log", 100<<30); err != nil {
		t.Fatal(err)
	}
	d.is(d.page(agenttools.ReadFileArgs{Path: "log", Line: 199_999, Lines: 1}),
		"a line\n[lines 199999 to 199999; 107372782407 of 107374182400 bytes remain; call again with line 200000]")
	d.fails(d.page(agenttools.ReadFileArgs{Path: "log", Offset: 99 << 30}), "not UTF-8")
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := d.ReadFile(ctx, agenttools.ReadFileArgs{Path: "log", Line: 300_000}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a long scan ends with %v", err)
	}
}

func TestMaskedFiles(t *testing.T) {
	for name, mode := range map[string][]rootfs.WorkspaceOption{"direct": nil, "overlay": {rootfs.CopyOnWrite()}, "copy": {rootfs.Copy()}} {
		t.Run(name, func(t *testing.T) {
			dir := testbox.MakeTree(t, map[string]string{".env": "secret", "keys/k": "secret", "link": "->.env", "open": "secret"})
			d := deskAt(t, dir, sandbox.WithWorkspace(dir, mode...), sandbox.WithHidden(dir+"/keys"))
			for _, path := range []string{".env", "link"} {
				if got := d.read(path); !strings.HasPrefix(got, "["+path+" is masked") {
					t.Errorf("got %q", got)
				}
			}
			d.fails(d.read("keys/k"), "is masked")
			for _, path := range []string{".env", "link", "keys/k", "keys/d/new"} {
				d.fails(d.write(path, "x"), "is masked")
				d.fails(d.replace(path, "secret", "x"), "is masked")
			}
			d.fails(d.patch("*** Delete File: .env"), "is masked")
			d.is(d.grep(agenttools.GrepArgs{Pattern: "secret"}), "open:1:secret\n")
			d.is(d.grep(agenttools.GrepArgs{Pattern: "secret", Path: "keys"}), "[nothing matches]\n[keys is masked: the sandbox's policy hides it]")
		})
	}
}

func TestEditsKeepTheFile(t *testing.T) {
	d := newDesk(t, map[string]string{"f": "\xff\r\na\r\nb", "link": "->f", "dangling": "->d/made", "locked": "a"})
	d.sh("chmod 751 f; ln f hard; chmod 444 locked")
	d.is(d.replace("link", "a\nb", "a\nnew\nb"), "edited link at line 2")
	d.is(testbox.HostFile(d.dir+"/hard"), "\xff\r\na\r\nnew\r\nb")
	d.is(d.write("link", "x"), "wrote 1 bytes to link")
	d.is(d.write("dangling", "y"), "wrote 1 bytes to dangling")
	d.is(d.write("~/own", "z"), "wrote 1 bytes to ~/own")
	d.is(d.sh("stat -c %a f; readlink link; cat hard d/made ~/own"), "751\nf\nxyz")

	before := d.state()
	d.fails(d.replace("locked", "a", "b"), "permission denied")
	d.fails(d.replace("nothing", "a", "b"), "no such file")
	d.fails(d.write("d", "x"), "is a directory")
	d.fails(d.write("new/", "x"), "is a directory")
	d.fails(d.write("f/x", "x"), "not a directory")
	d.fails(d.write("/usr/new", "x"), "/usr/new")
	d.fails(d.write("new/"+strings.Repeat("n", 300), "x"), "too long")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := d.WriteFile(ctx, agenttools.WriteFileArgs{Path: "f"}); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled write: %v", err)
	}
	if _, err := d.ReadFile(t.Context(), agenttools.ReadFileArgs{Path: "nothing"}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
	d.is(d.state(), before)
}

func TestFullDiskLeavesTheOldContent(t *testing.T) {
	dir := testbox.MakeTree(t, map[string]string{"f": "old\n", "g": "old\n"})
	d := deskAt(t, dir, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()), sandbox.WithDiskLimit(2<<20))
	before, huge := d.state(), strings.Repeat("x", 3<<20)
	d.fails(d.write("f", huge), syscall.ENOSPC.Error())
	d.fails(d.write("d/new", huge), syscall.ENOSPC.Error())
	d.fails(d.replace("f", "old", huge), syscall.ENOSPC.Error())
	d.fails(d.patch("*** Update File: g\n-old\n+new\n*** Update File: f\n+"+huge), syscall.ENOSPC.Error())
	d.is(d.state(), before)
}

func TestPatchIsAllOrNothing(t *testing.T) {
	d := newDesk(t, map[string]string{"a": "1\n", "b": "#!/bin/sh\n", "c": "3\n", "link": "->a", "locked": "4\n"})
	d.sh("chmod 444 locked")
	const good = "*** Update File: link\n-1\n+one\n*** Update File: b\n*** Move to: d/e/b\n+more\n*** Delete File: c\n*** Add File: c/new\n+x\n*** Delete File: link\n"
	before := d.state()
	for bad, want := range map[string]string{
		"*** Update File: a\n-7\n":                      "not in the file",
		"*** Update File: b\n+x\n":                      "deletes or moves b",
		"*** Add File: a\n+x\n":                         "exists already",
		"*** Update File: a\n*** Move to: locked\n":     "exists already",
		"*** Delete File: nothing\n":                    "no such file",
		"*** Add File: d/e\n+x\n":                       "exists",
		"*** Update File: locked\n-4\n":                 "permission denied",
		"*** Add File: /usr/x\n+x\n":                    "/usr/x",
		"*** Update File: a\n*** Move to: /etc/moved\n": "/etc/moved",
	} {
		d.fails(d.patch(good+bad), want)
		d.is(d.state(), before)
	}
	d.fails(d.patch("*** Update File: a\n 1\n"), "leaves every file as it is")
	d.fails(d.patch("--- a/a\n+++ /dev/null\n@@\n-2\n"), "not in the file")
	d.is(d.patch(good), "updated link\nmoved b to d/e/b\ndeleted c\nadded c/new\ndeleted link")
	d.is(d.sh("test -x d/e/b && cat a d/e/b c/new; ls -A"), "one\n#!/bin/sh\nmore\nx\na\nc\nd\nlocked")
	d.is(d.patch("*** Update File: d/e/b\n*** Move to: /tmp/b\n"), "moved d/e/b to /tmp/b")
	d.is(d.sh("test -x /tmp/b && ls -A d/e"), "")
}

func TestPatchTakesTheSandboxsOwnDiff(t *testing.T) {
	files := map[string]string{"a": "1\r\n2\r\n", "gone": "x", "run": "r\n", "link": "->a", "type": "file\n", "é \"q\"": "q\n", "none": ""}
	from, to := newCopyDesk(t, files), newDesk(t, files)
	from.sh(`printf 3 >>a; rm gone none type; chmod +x run; ln -sf run link; ln -s a type; echo more >>'é "q"'; mkdir d; echo new >d/n; touch d/empty`)
	changes, err := from.Session().Changes(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer changes.Close()
	var diff bytes.Buffer
	if err := changes.Diff(&diff); err != nil {
		t.Fatal(err)
	}
	if got := to.patch(diff.String()); strings.HasPrefix(got, "error") {
		t.Fatalf("%s\n%s", got, &diff)
	}
	to.is(to.state(), from.state())
}

func TestWriteNeverReplacesAnUnseenSave(t *testing.T) {
	d := newCopyDesk(t, map[string]string{"f": "a\n", "g": "a\n", "own": "a\n", "unread": "a\n", "old": "a\n"})
	d.read("f")
	d.save("f", "a\nmine\n")
	d.fails(d.write("./f", "b\n"), readAgain)
	d.fails(d.patch("*** Delete File: f"), readAgain)
	// An edit keeps the person's line, but does not show it to the model.
	d.is(d.replace("f", "a", "b"), "edited f at line 1")
	d.fails(d.write("f", "c\n"), readAgain)
	d.is(d.read("f"), "b\nmine\n")
	d.is(d.write("f", "c\n"), "wrote 2 bytes to f")
	d.is(d.write("f", "d\n"), "wrote 2 bytes to f")

	d.save("unread", "mine\n")
	d.save("new", "\x00")
	d.fails(d.write("unread", "b\n"), readAgain)
	d.fails(d.write("new", "b\n"), readAgain)

	// None of these would lose anything.
	d.fails(d.read("new"), "binary")
	d.read("g")
	d.save("g", "a\n")
	d.read("own")
	d.sh("echo b >own")
	for _, name := range []string{"new", "g", "own", "old"} {
		d.is(d.write(name, "c\n"), "wrote 2 bytes to "+name)
	}
}
