package changes

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func git(t testing.TB, dir string, stdin []byte, args ...string) string {
	t.Helper()
	cmd := exec.Command(testenv.Program(t, "git"), args...)
	cmd.Dir, cmd.Stdin, cmd.Env = dir, bytes.NewReader(stdin), []string{"GIT_CONFIG_NOSYSTEM=1", "HOME=/nonexistent"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("git %v: %v\n%s\n%.2000s", args, err, out, stdin)
	}
	return string(out)
}

func TestGitAppliesAndReversesTheDiff(t *testing.T) {
	noise := make([]byte, 5000)
	_, _ = rand.Read(noise[1:])
	lines := strings.Repeat("line\n", 20)
	before := files{"text": "a\n" + lines + "b\n", "no newline": "a", "crlf": "a\r\nb\r\n", "emptied": "a\n", "binary": "\x00a", "tobinary": "a\n",
		"gone": "-- a\n", "goneempty": "", "gonebinary": "\x00", "tolink": "a\n", "link": link + "a", "dir/f": "a\n", "file": "a\n", "mode": "a\n"}
	after := files{"text": "A\n" + lines + "B", "no newline": "a\n", "crlf": "a\r\nc\r\n", "emptied": "", "binary": string(noise), "tobinary": "\x00",
		"tolink": link + "text", "link": link + "b", "dir": "now a file\n", "file/f": "b\n", "mode": "a\n", "new empty": "", "new b/x": "\x00",
		"q\"\\\t\n\xffé x": "a\n", "trailing ": "a\n"}
	l := overlay(t, before, after)
	put(t, l.Upper, files{"gone": whiteout, "goneempty": whiteout, "gonebinary": whiteout})
	it.Must(t, os.Chmod(l.Upper+"/mode", 0o700))
	var patch bytes.Buffer
	it.Must(t, l.scan().Diff(&patch, Options{}))

	git(t, l.Lower, nil, "init")
	git(t, l.Lower, patch.Bytes(), "apply")
	holds(t, l.Lower, after)
	if info, _ := os.Stat(l.Lower + "/mode"); info.Mode()&0o100 == 0 {
		t.Error("the mode did not change")
	}
	// git cannot reverse a change of type, even in a patch of its own.
	git(t, l.Lower, patch.Bytes(), "apply", "--reverse", "--exclude=tolink")
	before["tolink"] = after["tolink"]
	holds(t, l.Lower, before)
}

func TestLargeTextIsPatchedAsBinary(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	old := strings.Repeat("1234567\n", maxText/8+1)
	l := overlay(t, files{"f": old, "gone": old}, files{"f": old + "more\n", "gone": whiteout})
	var patch bytes.Buffer
	it.Must(t, l.scan().Diff(&patch, Options{}))
	git(t, l.Lower, patch.Bytes(), "apply")
	holds(t, l.Lower, files{"f": old + "more\n"})
}

func TestIgnoredAgreesWithGit(t *testing.T) {
	rules := "# c\n*.o\n!keep.o\n/top\nbuild/\n!build/in\ndoc/*.txt\n**/deep/x\nall/**\n!all/but\na/**/z\n{x,y}\n[0-9]?\n\\#h\nspace\\ \ntrail  \n"
	lower := files{".gitignore": rules, "tracked.o": "1", "build/tracked": "1", "untracked.o": "1"}
	upper := files{"sub/.gitignore": "!again.o\n/local\n"}
	for name := range strings.SplitSeq("x.o,keep.o,sub/x.o,sub/again.o,top,sub/top,build/in,sub/build,doc/a.txt,doc/d/a.txt,sub/doc/a.txt,p/q/deep/x,deep/x,"+
		"all/a,all/but,a/z,a/b/c/z,x,1a,1ab,#h,space ,trail,local,sub/local,excluded,tracked.o,build/tracked,untracked.o", ",") {
		upper[name] = "2"
	}
	for _, format := range []string{"2", "4"} {
		l := overlay(t, lower, upper)
		git(t, l.Lower, nil, "init")
		put(t, l.Lower, files{".git/info/exclude": "excluded\n"})
		git(t, l.Lower, nil, "add", "-f", ".gitignore", "tracked.o", "build/tracked")
		git(t, l.Lower, nil, "update-index", "--index-version", format)
		l.open()
		set, got := l.scan(), map[string]bool{}
		for _, c := range set.List(Options{SkipIgnored: true}) {
			if !c.Mode.IsDir() {
				got[c.Path] = true
			}
		}
		l.SkipIgnored = true
		if pruned := l.scan().List(Options{}); !slices.Equal(pruned, set.List(Options{SkipIgnored: true})) {
			t.Errorf("a scan that passes over ignored paths lists %v", pruned)
		}
		it.Must(t, set.Apply(t.Context(), Options{}))
		want := strings.Split(strings.TrimSuffix(git(t, l.Lower, nil, "ls-files", "-z", "--modified", "--others", "--exclude-standard"), "\x00"), "\x00")
		if slices.Sort(want); !slices.Equal(slices.Sorted(maps.Keys(got)), want) {
			t.Errorf("index version %s: shows %q, and git %q", format, slices.Sorted(maps.Keys(got)), want)
		}
	}
}

func TestGitAppliesRandomEditsOfText(t *testing.T) {
	r := mathrand.New(mathrand.NewPCG(1, 2))
	line := func() string {
		return []string{"\n", "}\n", "-- a\n", "++ b\n", "\\ c\n", "@@ d\r\n", fmt.Sprintln(r.IntN(30)), fmt.Sprintln(r.Int())}[r.IntN(8)]
	}
	text := func(lines []string) string { return strings.Join(lines, "") + []string{"", "", "end"}[r.IntN(3)] }
	before, after := files{}, files{}
	for i := range 200 {
		lines := make([]string, r.IntN(60))
		for j := range lines {
			lines[j] = line()
		}
		before[fmt.Sprint(i)] = text(lines)
		for range r.IntN(5) {
			at := r.IntN(len(lines) + 1)
			lines = slices.Replace(lines, at, min(at+r.IntN(3), len(lines)), []string{line(), line()}[:r.IntN(3)]...)
		}
		after[fmt.Sprint(i)] = text(lines)
	}
	l := overlay(t, before, after)
	var patch bytes.Buffer
	it.Must(t, l.scan().Diff(&patch, Options{}))
	git(t, l.Lower, patch.Bytes(), "apply")
	holds(t, l.Lower, after)
}

func TestDiffOfVeryManyLinesTakesLittleMemory(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	after := files{"f": strings.Repeat("\n", maxText)}
	l := overlay(t, files{"f": "1"}, after)
	set := l.scan()
	var patch bytes.Buffer
	var start, end runtime.MemStats
	runtime.ReadMemStats(&start)
	it.Must(t, set.Diff(&patch, Options{}))
	if runtime.ReadMemStats(&end); end.TotalAlloc-start.TotalAlloc > 4*maxText {
		t.Errorf("allocated %d MiB", (end.TotalAlloc-start.TotalAlloc)>>20)
	}
	git(t, l.Lower, patch.Bytes(), "apply")
	holds(t, l.Lower, after)
}

// Some file systems take these names for .git, so git refuses a patch with one.
func TestOtherNamesOfGitAreLeftOut(t *testing.T) {
	l := overlay(t, nil, files{"GIT~1/config": "2", ".git. /config": "2", ".git::$INDEX_ALLOCATION/config": "2", `a\.git`: "2",
		".g\u200cit/config": "2", ".gitx": "2", "git~10": "2"})
	set := l.scan()
	lists(t, set, Options{}, "added .gitx", "added git~10")
	var patch bytes.Buffer
	it.Must(t, set.Diff(&patch, Options{}))
	git(t, l.Lower, patch.Bytes(), "-c", "core.protectHFS=true", "apply")
}

func TestDirectoryThatGitPointsToIsLeftOut(t *testing.T) {
	for _, pointer := range []string{"gitdir: ./.bare\n", "gitdir: .bare/worktrees/w\n", link + ".bare"} {
		l := overlay(t, files{".git": pointer, ".bare/worktrees/w/": ""}, files{".bare/hooks/x": "2", "f": "2"})
		lists(t, l.scan(), Options{}, "added f")
		lists(t, l.scan(), Options{Git: true}, "added .bare/hooks", "added .bare/hooks/x", "added f")
	}
}

func TestSkipIgnoredKeepsWhatIsTracked(t *testing.T) {
	lists := func(t *testing.T, l *overlayDirs, want ...string) {
		lists(t, l.scan(), Options{SkipIgnored: true}, want...)
		l.SkipIgnored = true
		lists(t, l.scan(), Options{}, want...)
	}
	t.Run("by a submodule", func(t *testing.T) {
		l := overlay(t, files{".gitignore": "*.o\n", "sub/.git": "gitdir: ../.git/modules/sub\n", "sub/.gitignore": "*.a\n", "sub/old.a": "1"},
			files{"x.o": "2", "sub/new.o": "2", "sub/new.a": "2", "sub/old.a": "2"})
		lists(t, l, "added sub/new.o", "modified sub/old.a")
	})
	t.Run("by a repository above", func(t *testing.T) {
		l := overlay(t, files{".git/": "", "w/.gitignore": "*.o\n", "w/old.o": "1"}, files{"old.o": "2", "new.o": "2"})
		l.Lower += "/w"
		lists(t, l, "modified old.o")
	})
	t.Run("since a command added it", func(t *testing.T) {
		l := overlay(t, files{".gitignore": "*.o\n"}, files{"forced.o": "2", "x.o": "2"})
		git(t, l.Upper, nil, "init")
		git(t, l.Upper, nil, "add", "-f", "forced.o")
		lists(t, l, "added forced.o")
	})
}

func TestIgnoredTreesAreNotRead(t *testing.T) {
	testenv.Heavy(t)
	tooDeep := "build/" + strings.Repeat("d/", 600)
	l := overlay(t, files{".gitignore": "build/\n*.pyc\n", "pkg/m.py": "1", "pkg/m.pyc": "1"}, files{tooDeep: "", "pkg": whiteout, "edit": "2"})
	l.SkipIgnored = true
	set := l.scan()
	lists(t, set, Options{}, "added edit", "deleted pkg", "deleted pkg/m.py")
	it.Must(t, set.Apply(t.Context(), Options{}))
	holds(t, l.Lower, files{".gitignore": "build/\n*.pyc\n", "pkg/m.pyc": "1", "edit": "2"})
}

func TestFileMovedToAnIgnoredPathIsNotLost(t *testing.T) {
	const rules = "*.bak\nout/\n"
	for _, pruned := range []bool{false, true} {
		l := overlay(t, files{".gitignore": rules, "a": "first", "d/b": "second", "deleted": "third"},
			files{"a": whiteout, "d": whiteout, "deleted": whiteout, "a.bak": "first", "out/d/b": "second", "out/same size": "other", "out/built": "x"})
		l.SkipIgnored = pruned
		it.Must(t, l.scan().Apply(t.Context(), Options{SkipIgnored: true}))
		holds(t, l.Lower, files{".gitignore": rules, "a.bak": "first", "out/d/b": "second"})
	}
}
