package search

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/fstest"
)

// memory is a Tree that counts its open files.
type memory struct {
	files      fstest.MapFS
	open, most atomic.Int32 // most is a limit, if it is set
	calls      atomic.Int32
}

func newMemory(files map[string]string) *memory {
	m := &memory{files: fstest.MapFS{}}
	for name, text := range files {
		m.files[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return m
}

func (m *memory) Resolve(_ context.Context, name string) (string, fs.FileMode, error) {
	info, err := m.files.Stat(path.Clean(name))
	if err != nil {
		return "", 0, err
	}
	return path.Join("/", name), info.Mode().Type(), nil
}

func (m *memory) List(_ context.Context, dirs []string) (lists [][]Entry, _ error) {
	m.calls.Add(1)
	for _, dir := range dirs {
		entries, _ := m.files.ReadDir(path.Clean("." + dir))
		list := []Entry{}
		for _, e := range slices.Backward(entries) {
			list = append(list, Entry{e.Name(), e.Type()})
		}
		lists = append(lists, list)
	}
	return lists, nil
}

func (m *memory) Open(_ context.Context, names []string) ([]File, error) {
	m.calls.Add(1)
	if most := m.most.Load(); most > 0 && m.open.Load()+int32(len(names)) > most {
		return nil, syscall.EMFILE
	}
	files := make([]File, len(names))
	for i, name := range names {
		if f := m.files[name[1:]]; f != nil {
			m.open.Add(1)
			files[i] = memoryFile{strings.NewReader(string(f.Data)), m}
		}
	}
	return files, nil
}

type memoryFile struct {
	*strings.Reader
	m *memory
}

func (f memoryFile) Close() error {
	f.m.open.Add(-1)
	return nil
}

func (m *memory) run(t *testing.T, q Query) Result {
	t.Helper()
	if q.Bytes == 0 {
		q.Bytes = MaxBytes
	}
	r, err := Run(t.Context(), m, "/", q)
	if err != nil || m.open.Load() != 0 {
		t.Fatalf("%+v: %v, and %d files are open", q, err, m.open.Load())
	}
	return r
}

func (m *memory) want(t *testing.T, q Query, want string) {
	t.Helper()
	var got []string
	for _, h := range m.run(t, q).Hits {
		switch {
		case h.Near:
			got = append(got, fmt.Sprintf("%s-%d", h.Path, h.Line))
		case h.Line > 0:
			got = append(got, fmt.Sprintf("%s:%d", h.Path, h.Line))
		default:
			got = append(got, h.Path)
		}
	}
	if strings.Join(got, " ") != want {
		t.Errorf("%+v: got %q, want %q", q, got, want)
	}
}

func TestGlobs(t *testing.T) {
	m := newMemory(map[string]string{"a.go": "", "a/b.go": "", "a/c/d.ts": "", "a0": "", ".e.go": "", "[x]": "", ".git/f.go": ""})
	for glob, want := range map[string]string{
		"*.go": ".e.go a.go a/b.go", "**/*.go": ".e.go a.go a/b.go", "**.go": ".e.go a.go a/b.go", "./*.go": ".e.go a.go",
		"a/*": "a/b.go", "a/**": "a/b.go a/c/d.ts", "a/": "a/b.go a/c/d.ts", "*/*/*": "a/c/d.ts", "a0/**": "",
		"a/**/*.{go,ts}": "a/b.go a/c/d.ts", "{a/c/*,a?}": "a/c/d.ts a0", `\[x\]`: "[x]", "!{a,*.go}": "[x] a0",
	} {
		m.want(t, Query{Glob: glob}, want)
	}
}

func TestIgnoreFiles(t *testing.T) {
	m := newMemory(map[string]string{
		".gitignore": "*.x\n", "r/.git/info/exclude": "mine.x\n", "r/.gitignore": "\ufeff/top.x\r\nout/\r\nlog*\r\n", "r/s/.gitignore": "!log1.x", "r/s/.ignore": "own.x",
		"r/top.x": "", "r/mine.x": "", "r/out/log.x": "", "r/s/top.x": "", "r/s/log1.x": "", "r/s/log2.x": "", "r/s/own.x": "", "r/s/mine.x": "",
		"r/w/.git": "gitdir: ../.git/worktrees/w\n", "r/.git/worktrees/w/commondir": "../..\n", "r/w/mine.x": "", "r/w/log.x": "",
	})
	m.want(t, Query{Glob: "*.x"}, "r/s/log1.x r/s/top.x r/w/log.x")
	m.want(t, Query{Glob: "*.x", Path: "r/s"}, "log1.x top.x")
	m.want(t, Query{Glob: "*.x", Path: "r/out"}, "log.x")
	m.want(t, Query{Glob: "*.x", Path: "r/s", IncludeIgnored: true}, "log1.x log2.x mine.x own.x top.x")
}

func TestContext(t *testing.T) {
	m := newMemory(map[string]string{"f": "1\n2\nx\n4\nx\n6\n7\n8\n9\nx", "g": "x\n\n", "bin": "x\n\x00"})
	m.want(t, Query{Pattern: "x", Context: 1}, "f-2 f:3 f-4 f:5 f-6 f-9 f:10 g:1 g-2")
	m.want(t, Query{Pattern: "x", Context: 2, Offset: 1}, "f-4 f:5 f-6 f-7 f-8 f-9 f:10 g:1 g-2")
	m.want(t, Query{Pattern: "x", FilesOnly: true, Context: 1}, "f g")
}

func TestLargeFiles(t *testing.T) {
	filler := strings.Repeat("abc\n", smallFile/4-1)
	m := newMemory(map[string]string{
		"lines": filler + "a needle\nz\n" + filler + "needle",
		"one":   "a\n" + strings.Repeat("é", maxLine/2-1) + "needle" + strings.Repeat("é", maxLine/2) + "needle\nneedle\n",
	})
	m.want(t, Query{Pattern: "needle", Context: 1},
		"lines-65535 lines:65536 lines-65537 lines-131072 lines:131073 one-1 one:2 one:3")
	h := m.run(t, Query{Pattern: "needle", Path: "one"}).Hits[0]
	if len(h.Content) > MaxText || !strings.Contains(h.Content, "éneedleé") || strings.ToValidUTF8(h.Content, "") != h.Content || h.Before == 0 || h.After == 0 {
		t.Errorf("got %+v", h)
	}
}

func manyFiles() (m *memory, names []string) {
	files := map[string]string{}
	for i := range 1000 {
		name := fmt.Sprintf("%d/%d/%d", i%7, i%30, i)
		files[name], names = "a\nx\nx\nb\n", append(names, name)
	}
	slices.Sort(names)
	return newMemory(files), names
}

func TestPagesMakeTheWhole(t *testing.T) {
	m, names := manyFiles()
	m.want(t, Query{}, strings.Join(names, " "))
	if calls := m.calls.Load(); calls > 8 {
		t.Errorf("%d calls for 218 directories", calls)
	}
	for _, q := range []Query{{}, {Pattern: "x", Context: 1}, {Pattern: "x", FilesOnly: true}} {
		isNear := func(h Hit) bool { return h.Near }
		whole := slices.DeleteFunc(m.run(t, q).Hits, isNear)
		var parts []Hit
		for q.Bytes = 8000; q.Offset < len(whole); q.Offset = len(parts) {
			r := m.run(t, q)
			if parts = append(parts, slices.DeleteFunc(r.Hits, isNear)...); r.Total != len(whole) {
				t.Fatalf("%+v: a total of %d, want %d", q, r.Total, len(whole))
			}
		}
		if !slices.Equal(parts, whole) {
			t.Errorf("%+v: the pages differ from the whole", q)
		}
	}
}

func TestFewDescriptors(t *testing.T) {
	m, names := manyFiles()
	m.most.Store(10)
	m.want(t, Query{Pattern: "x", FilesOnly: true}, strings.Join(names, " "))
}

func TestCountingEnds(t *testing.T) {
	m := newMemory(map[string]string{"f": strings.Repeat("x\n", 5*MaxCounted), "g": "x"})
	if r := m.run(t, Query{Pattern: "x", Bytes: 1}); len(r.Hits) != 1 || !r.Uncounted || r.Total != MaxCounted+2 {
		t.Errorf("got %+v", r)
	}
}

func TestCancel(t *testing.T) {
	m := newMemory(map[string]string{"f": strings.Repeat("a", maxLine)})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		for m.open.Load() == 0 {
			continue
		}
		cancel()
	}()
	// Uncancelled, this takes minutes.
	if _, err := Run(ctx, m, "/", Query{Pattern: `.{1000}.{1000}\s`}); !errors.Is(err, context.Canceled) || m.open.Load() != 0 {
		t.Errorf("%v, and %d files are open", err, m.open.Load())
	}
}

// The needles may never change what matches.
func FuzzLines(f *testing.F) {
	const text = "\ufefffunc Task(x)\r\n\nTAS\u212a 12\nÉté \xff\nfoo|bar\nlast"
	for _, pattern := range []string{`^func`, `\)$`, `^$`, `task`, `été`, `foo|\d+`, `(?i:T)ask`, `a?`, `[xy]\)`, `\x{fffd}`, `(ba){0,1}r`, `\blast\z`, `x\)\r`} {
		f.Add(pattern, text, false)
		f.Add(pattern, text, true)
	}
	f.Fuzz(func(t *testing.T, pattern, text string, ignoreCase bool) {
		q := Query{Pattern: pattern, IgnoreCase: ignoreCase, Path: "f"}
		if pattern == "" || q.Check() != nil || strings.Contains(text, "\x00") {
			return
		}
		if ignoreCase {
			pattern = "(?i)" + pattern
		}
		re := regexp.MustCompile(pattern)
		var want []string
		for i, line := range slices.Collect(strings.Lines(strings.TrimPrefix(text, "\ufeff"))) {
			if re.Match(chomp([]byte(line))) {
				want = append(want, fmt.Sprint(":", i+1))
			}
		}
		newMemory(map[string]string{"f": text}).want(t, q, strings.Join(want, " "))
	})
}
