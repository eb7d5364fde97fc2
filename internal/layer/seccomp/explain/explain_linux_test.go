package explain

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// host makes a tree, and an Explainer whose policy classifies it.
func host(t *testing.T) (string, *Explainer) {
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	for name := range strings.FieldsSeq(`data/a data/b data/sub/c out/old ro/f ro/__pycache__/m ws/.git/HEAD ws/secret/s
		home/.ssh/id home/.ssh/keys/k home/.toolrc home/.config/tool/rc tmp/host/f sdk/1/f sdk/2/f sdk/3/f sdk/4/f`) {
		must(t, os.MkdirAll(filepath.Dir(top+"/"+name), 0o755))
		must(t, os.WriteFile(top+"/"+name, nil, 0o644))
	}
	for link, target := range map[string]string{
		"ws/link": "../data/a", "ws/abs": top + "/data", "ws/loop": "loop", "data/innocent": "../home/.ssh/id", "data/house": "../home",
	} {
		must(t, os.Symlink(target, top+"/"+link))
	}
	return top, New(Policy{Home: top + "/home", Workspace: top + "/ws", Access: func(p string) Access {
		for _, r := range []struct {
			dir    string
			access Access
		}{{"ws/.git", ReadOnly}, {"ws/secret", Hidden}, {"ws", ReadWrite}, {"ro", ReadOnly}, {"tmp", Private}, {"home/.ssh", Credential}} {
			if pathname.Within(p, top+"/"+r.dir) {
				return r.access
			}
		}
		return Withheld
	}})
}

// summary gives each denial as its flag, or else as its name and last words.
func summary(top string, list []spec.Denial) []string {
	var lines []string
	for _, d := range list {
		line := strings.Join(d.Advice.Flag(), " ")
		if line == "" {
			_, why, _ := strings.Cut(d.Detail, ": ")
			line = d.Name + " " + strings.Join(strings.Fields(why + " - -")[:2], " ")
		}
		lines = append(lines, strings.ReplaceAll(line, top+"/", ""))
	}
	return lines
}

func TestSuggestions(t *testing.T) {
	type step struct {
		use    use
		path   string
		inside string // what the sandbox has: "", "parent" or "all"
	}
	for name, c := range map[string]struct {
		steps []step
		want  []string
	}{
		"files share their directory": {[]step{{read, "data/sub/c", ""}, {read, "data/a", ""}, {look, "data/b", ""}}, []string{"--ro data"}},
		"missing on the host too":     {[]step{{read, "data/none", ""}, {create, "none/x", ""}, {remove, "out/none", ""}}, nil},
		"granted":                     {[]step{{read, "ro/f", "all"}, {create, "ws/new", "parent"}, {makeNew, "ro", "all"}}, nil},
		"a new file":                  {[]step{{read, "out/old", ""}, {create, "out/new", ""}}, []string{"--rw out"}},
		"a read-only grant":           {[]step{{write, "ro/f", "all"}}, []string{"--rw ro"}},
		"Python's cache":              {[]step{{create, "ro/__pycache__/n", "parent"}}, nil},
		"a write inside a read":       {[]step{{read, "data/a", ""}, {write, "data/sub/c", ""}}, []string{"--ro data", "--rw data/sub"}},
		"a read inside a write":       {[]step{{read, "data/sub/c", ""}, {remove, "data/a", ""}}, []string{"--rw data"}},
		"directories on the way":      {[]step{{look, "data", ""}, {makeNew, "data", ""}, {makeNew, "data/sub/new", ""}}, []string{"--rw data/sub"}},
		"a stat that works":           {[]step{{look, "data/a", "all"}}, nil},
		"a directory that is missed":  {[]step{{look, "data", ""}}, []string{"--ro data"}},
		"a few siblings":              {[]step{{read, "sdk/1/f", ""}, {read, "sdk/2/f", ""}}, []string{"--ro sdk/1", "--ro sdk/2"}},
		"many siblings":               {[]step{{read, "sdk/1/f", ""}, {read, "sdk/2/f", ""}, {read, "sdk/3/f", ""}, {read, "sdk/4/f", ""}}, []string{"--ro sdk"}},
		"a private directory":         {[]step{{create, "tmp/new", "parent"}, {read, "tmp/host", "all"}}, nil},
		"behind a private directory":  {[]step{{read, "tmp/host/f", ""}}, []string{"--ro tmp/host"}},
		"files at home":               {[]step{{read, "home/.toolrc", ""}, {read, "home/.config/tool/rc", ""}}, []string{"--ro home/.toolrc", "--ro home/.config/tool"}},
		"home and above":              {[]step{{read, "home", ""}, {read, "home/.config", ""}, {read, ".", ""}, {read, "data/house", ""}}, nil},
		"a new file at home":          {[]step{{create, "home/new", ""}}, []string{"home/new its directory"}},
		"credentials":                 {[]step{{read, "home/.ssh/id", ""}, {read, "home/.ssh/keys/k", ""}}, []string{"home/.ssh kept out"}},
		"a symlink to a credential":   {[]step{{read, "data/innocent", ""}}, []string{"data/innocent kept out"}},
		"hidden":                      {[]step{{read, "ws/secret/s", ""}}, []string{"ws/secret hidden by"}},
		"git":                         {[]step{{create, "ws/.git/index.lock", "parent"}}, []string{"--writable-git"}},
	} {
		t.Run(name, func(t *testing.T) {
			top, e := host(t)
			for _, s := range c.steps {
				e.judge(resolvedPath{filepath.Join(top, s.path), s.inside == "all", s.inside != ""}, s.use)
			}
			if got := summary(top, e.Denials()); !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestSystemDirectoriesAreNeverSuggested(t *testing.T) {
	_, e := host(t)
	for _, p := range []string{"/", "/tmp", "/usr", "/proc/self/status", "/dev/null", "/sys/kernel"} {
		e.judge(resolvedPath{path: p}, read)
	}
	e.judge(resolvedPath{path: "/no-such-file"}, create)
	if got := e.Denials(); len(got) != 1 || got[0].Advice != (spec.Advice{}) {
		t.Errorf("got %+v, want the new file alone, with no suggestion", got)
	}
}

func TestAFileAboveTheWorkspaceIsSuggestedAlone(t *testing.T) {
	top, e := host(t)
	e.policy.Workspace = top + "/data/sub"
	e.judge(resolvedPath{path: top + "/data"}, read)
	e.judge(resolvedPath{path: top + "/data/a"}, read)
	if got, want := summary(top, e.Denials()), []string{"--ro data/a"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDenial(t *testing.T) {
	top, e := host(t)
	e.judge(resolvedPath{path: top + "/out/old"}, read)
	e.judge(resolvedPath{path: top + "/out/a\x1bb"}, create)
	want := []spec.Denial{{
		Kind: spec.DeniedPath, Name: top + "/out", Count: 2, Detail: `write "` + top + `/out/a\x1bb"`,
		Advice: spec.Advice{Kind: spec.AllowWrite, Name: top + "/out"},
	}}
	for range 2 {
		if got := e.Denials(); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestFloodIsBounded(t *testing.T) {
	top, e := host(t)
	const calls = 2 * maxWants
	for i := range calls {
		e.judge(resolvedPath{path: fmt.Sprintf("%s/home/%d", top, i)}, create)
	}
	list, total := e.Denials(), 0
	for _, d := range list {
		total += d.Count
	}
	if len(e.wants) != maxWants || len(list) != maxListed+1 || total != calls {
		t.Errorf("kept %d and listed %d, for %d calls of %d", len(e.wants), len(list), total, calls)
	}
}

func TestEveryObservedCallIsUnderstood(t *testing.T) {
	for name := range strings.FieldsSeq(seccomp.ObservedCalls + " execve") {
		if operands(seccomp.Call{Name: name}) == nil {
			t.Errorf("no operands for %s", name)
		}
	}
}

// The test's own process plays the command.
func TestObserve(t *testing.T) {
	top, fresh := host(t)
	t.Chdir(top + "/ws")
	data, err := os.Open(top + "/data")
	must(t, err)
	defer data.Close()

	// Each string ends where its mapping does.
	size := os.Getpagesize()
	place := func(s string) uint64 {
		pages, err := unix.MmapPtr(-1, 0, nil, uintptr(2*size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
		must(t, err)
		must(t, unix.MunmapPtr(unsafe.Add(pages, size), uintptr(size)))
		t.Cleanup(func() { must(t, unix.MunmapPtr(pages, uintptr(size))) })
		start := size - len(s) - 1
		copy(unsafe.Slice((*byte)(pages), size)[start:], s)
		return uint64(uintptr(pages)) + uint64(start)
	}
	const here = 1<<32 + unix.AT_FDCWD
	type args = [6]uint64
	for i, c := range []struct {
		name string
		args args
		want string
	}{
		{"openat", args{here, place(top + "//data/./a")}, "--ro data"},
		{"open", args{place("../out/new"), unix.O_CREAT | unix.O_WRONLY}, "--rw out"},
		{"openat", args{uint64(data.Fd()), place("sub/c"), unix.O_RDWR}, "--rw data/sub"},
		{"openat2", args{here, place("../out/old"), place("\x01\x00\x00\x00\x00\x00\x00")}, "--rw out"},
		{"execve", args{place("link")}, "--ro data"},
		{"openat", args{here, place("abs/sub/../../out/old")}, "--ro out"},
		{"renameat", args{here, place("link"), here, place("../out/x")}, "--rw out"},
		{"unlinkat", args{here, place("link")}, ""},
		{"openat", args{here, place("loop")}, ""},
		{"openat", args{here, place("/proc/self/cwd/link")}, ""},
		{"newfstatat", args{uint64(data.Fd()), place("")}, ""},
		{"openat", args{here, 0}, ""},
		{"openat", args{1 << 20, place("a")}, ""},
	} {
		for _, waiting := range []bool{true, false} {
			e := New(fresh.policy)
			e.Observe(seccomp.Call{PID: os.Getpid(), Name: c.name, Args: c.args, Waiting: func() bool { return waiting }})
			if !waiting {
				c.want = ""
			}
			if got := strings.Join(summary(top, e.Denials()), ", "); got != c.want {
				t.Errorf("%d, %s, waiting %t: got %q, want %q", i, c.name, waiting, got, c.want)
			}
		}
	}
}
