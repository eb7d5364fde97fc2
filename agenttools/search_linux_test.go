package agenttools_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func (d desk) glob(args agenttools.GlobArgs) string { return told(d.Glob(d.t.Context(), args)) }
func (d desk) grep(args agenttools.GrepArgs) string { return told(d.Grep(d.t.Context(), args)) }

func TestSearchReplies(t *testing.T) {
	d := newDesk(t, map[string]string{
		".gitignore": "out\n", "out/o.go": "built\n", "a.go": "x\r\nf(1)\r\n", "d/b.go": "1\nF(2)\n3\n4\nf(\xff\x01\n", "new\nline": "", "~/t": "", "bin": "f(\x00",
		"min.js": strings.Repeat("a", 1000) + "mid" + strings.Repeat("a", 1000),
	})
	type glob = agenttools.GlobArgs
	type grep = agenttools.GrepArgs
	d.is(d.glob(glob{Pattern: "*.go"}), "a.go\nd/b.go\n")
	d.is(d.glob(glob{Pattern: "*.go", Path: "d/"}), "d/b.go\n")
	d.is(d.glob(glob{Pattern: "../*.go", Path: "d"}), "d/../a.go\n")
	d.is(d.glob(glob{Pattern: d.Session().Workdir() + "/d/*"}), d.Session().Workdir()+"/d/b.go\n")
	d.is(d.glob(glob{Pattern: "{new*,t}"}), "\"new\\nline\"\n./~/t\n")
	d.is(d.glob(glob{Pattern: "*.go", Offset: 5}), "[offset 5 is past the last of 2 results]")
	d.is(d.grep(grep{Pattern: "f(", Literal: true, IgnoreCase: true, Context: 1, Glob: "d/*"}), "d/b.go-1-1\nd/b.go:2:F(2)\nd/b.go-3-3\nd/b.go-4-4\nd/b.go:5:f(??\n")
	d.is(d.grep(grep{Pattern: `\)$`, FilesOnly: true}), "a.go\nd/b.go\n")
	d.is(d.grep(grep{Pattern: "mid"}), "min.js:1:[... 875 bytes left out ...]"+strings.Repeat("a", 125)+"mid"+strings.Repeat("a", 372)+"[... 628 bytes left out ...]\n")
	d.is(d.grep(grep{Pattern: "built"}),
		"[nothing matches]\n[ignore files exclude 1 files or directories; set include_ignored to search them too]\n[1 binary files were skipped]")
	found, err := d.Grep(t.Context(), grep{Pattern: "built", IncludeIgnored: true})
	if want := []agenttools.Match{{Path: "out/o.go", Line: 1, Text: "built"}}; !slices.Equal(found.Matches, want) {
		t.Errorf("got %+v, %v", found, err)
	}
	small := desk{agenttools.New(d.Session(), agenttools.WithOutputLimit(5)), t, d.dir}
	d.is(small.glob(glob{Pattern: "*.go"}), "a.go\n[results 1 to 1 of 2; call again with offset 1, or narrow the search]")

	d.fails(d.glob(glob{Pattern: "[a"}), "not closed")
	d.fails(d.glob(glob{Pattern: strings.Repeat("{a,b}", 30)}), "1000 alternatives")
	d.fails(d.glob(glob{Pattern: "*/../x"}), "leads out")
	d.fails(d.glob(glob{Pattern: "*", Path: "a.go"}), "not a directory")
	d.fails(d.glob(glob{Pattern: "*", Offset: -1}), "negative")
	d.fails(d.grep(grep{Pattern: "f("}), "set literal")
	d.fails(d.grep(grep{Pattern: `a\nb`}), "line break")
	d.fails(d.grep(grep{Pattern: strings.Repeat("(", 1<<20)}), "over 4096 bytes")
	d.fails(d.grep(grep{Pattern: "x", Context: 1000}), "between 0 and 20")
	d.fails(d.grep(grep{Pattern: "x", Path: "nothing"}), "no such file")
}

func TestSearchSeesWhatACommandSees(t *testing.T) {
	outside := testbox.MakeTree(t, map[string]string{"f": "secret"})
	files := map[string]string{"a": "secret", "b": "secret", "d/c": "secret", "out": "->" + outside, "tool": "->/etc/passwd", "d/up": "->.."}
	everything := agenttools.GrepArgs{Pattern: "secret|root", FilesOnly: true}
	for name, opts := range map[string][]sandbox.Option{"default": nil, "no namespaces": {sandbox.Without(sandbox.Namespaces)}} {
		t.Run(name, func(t *testing.T) {
			d := newDesk(t, files, opts...)
			d.sh("mkfifo fifo")
			d.is(d.grep(everything), "a\nb\nd/c\n")
			d.sh("chmod 0 b d")
			defer d.sh("chmod 755 d")
			testbox.WantRefused(t, d.Session(), "cat b || ls d")
			d.is(d.grep(everything), "a\n[2 files or directories could not be read, and were skipped]")
			for _, path := range []string{"out", outside, outside + "/f", "/proc/self/", "/proc/self/environ", "/proc/1/root", "/dev/zero", "fifo"} {
				if found, _ := d.Grep(t.Context(), agenttools.GrepArgs{Pattern: ".", Path: path}); len(found.Matches) > 0 {
					t.Errorf("%s: got %q", path, found)
				}
			}
			if found, _ := d.Glob(t.Context(), agenttools.GlobArgs{Pattern: "proc/*/*", Path: "/"}); len(found.Matches) > 0 {
				t.Errorf("got %q", found)
			}
		})
	}
	d := newDesk(t, files, sandbox.WithReadOnly(outside))
	d.is(d.grep(agenttools.GrepArgs{Pattern: "secret", Path: "out"}), "out/f:1:secret\n")
}

func TestGlobIgnoresWhatGitIgnores(t *testing.T) {
	testenv.Program(t, "git")
	files := map[string]string{
		".gitignore": "*.o\n!keep*.o\n/d1/s1\nd2/**/f1*\n*.py[co]\ns3/\n\\#*\n", "d3/.gitignore": "!*.o\n/s2/*\n!/s2/f2*\n",
	}
	for i := range 900 {
		files[fmt.Sprintf("d%d/s%d/%s%d%s", i%4, i%47, []string{"f", "keep", "#"}[i%3], i, []string{"", ".o", ".pyc", ".py", ".c"}[i%5])] = ""
	}
	d := newCopyDesk(t, files)
	want := d.sh("git init -q . && echo '*.c' >>.git/info/exclude && git ls-files -o --exclude-standard")
	d.is(d.glob(agenttools.GlobArgs{Pattern: "*"}), want+"\n")
	d.is(d.glob(agenttools.GlobArgs{Pattern: "*", Path: "d2/s2"}), d.sh("git ls-files -o --exclude-standard d2/s2")+"\n")
}

func TestSearchWithFewDescriptors(t *testing.T) {
	files := map[string]string{}
	for i := range 300 {
		files[fmt.Sprintf("%d/f", i)] = "x"
	}
	d := newDesk(t, files)
	open, err := os.ReadDir("/proc/self/fd")
	var limit syscall.Rlimit
	if err := errors.Join(err, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: uint64(len(open) + 20), Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	defer syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit) //nolint:errcheck // a soft limit can always go back
	if found, err := d.Grep(t.Context(), agenttools.GrepArgs{Pattern: "x"}); len(found.Matches) != len(files) {
		t.Errorf("%d matches, %v", len(found.Matches), err)
	}
}

func TestFruitlessSearchNamesTheLikelyMistake(t *testing.T) {
	sh := newTerminal(t, testbox.New(t, sandbox.WithWorkspace(testbox.MakeTree(t, map[string]string{"py/a.py": "add\n"}))))
	for want, args := range map[string]agenttools.GrepArgs{
		"write a|b":         {Pattern: `add\|sub`},
		"write {*.py,*.go}": {Pattern: "add", Glob: "*.py,*.go"},
		"starts at py":      {Pattern: "add", Path: "py", Glob: "py/*.py"},
	} {
		if found, err := sh.Grep(t.Context(), args); err != nil || !strings.Contains(found.String(), want) {
			t.Errorf("%+v: got %s, %v", args, found, err)
		}
	}
}
