//go:build unix

package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// recorded is a directory with one top, "w", and the stack of its states.
type recorded struct {
	*testing.T
	dir   *Dir
	stack *Stack
}

func newRecorded(t *testing.T) recorded {
	r := recorded{t, &Dir{Path: t.TempDir(), Tops: []string{"w"}}, new(Stack)}
	t.Cleanup(func() { must(t, state.Remove(r.dir.Path, ids.Map{})) })
	return r
}

func (r recorded) run(script string) string {
	r.Helper()
	cmd := exec.Command("sh", "-ec", "umask 022; mkdir -p w; cd w; "+script)
	cmd.Dir = r.dir.Path
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

func (r recorded) prints(script, want string) {
	r.Helper()
	if got := r.run(script); got != want {
		r.Errorf("%s\nprinted %q, want %q", script, got, want)
	}
}

// record returns the parts of the present state.
func (r recorded) record() (dirs []string) {
	r.Helper()
	w, err := r.stack.NewPart(r.TempDir())
	must(r.T, err)
	defer w.Close()
	must(r.T, errors.Join(r.dir.Record(r.Context(), w), w.Finish()))
	w.Push()
	for r.stack.Mergeable() > 0 {
		replace, err := r.stack.Merge(r.Context(), r.TempDir(), r.stack.Mergeable())
		must(r.T, err)
		replace()
	}
	for _, p := range r.stack.parts {
		dirs = append(dirs, p.dir)
	}
	return dirs
}

func (r recorded) restore(ctx context.Context, dirs []string) error {
	stack, err := Load(r.Context(), dirs)
	if err != nil {
		return err
	}
	staged, err := r.dir.Stage(ctx, stack)
	if err != nil {
		return err
	}
	defer staged.Close()
	return staged.Commit()
}

func TestRestoreUndoesEveryKindOfChange(t *testing.T) {
	r := newRecorded(t)
	r.run(`mkdir d shut; echo 1 >d/f; echo 2 >f; ln f twin; echo 3 >a; echo 3 >b; ln -s d link; echo 4 >shut/f; chmod 0 shut/f shut; echo 5 >same`)
	first := r.record()
	inode := r.run("ls -i same")
	r.run(`rm -r d twin link b; echo file >d; cp -p f twin; ln a b; mkdir -p link/deep; chmod 0 link; chmod 700 shut; rm -f shut/f; mkfifo pipe`)
	second := r.record()

	must(t, r.restore(t.Context(), first))
	r.prints(`ls; cat link/f twin b; test f -ef twin; test ! a -ef b; ls -ld shut | cut -c-10; chmod 700 shut; ls -l shut/f | cut -c-10`,
		"a b d f link same shut twin 1 2 3 d--------- ----------")
	r.prints("ls -i same", inode)
	must(t, r.restore(t.Context(), second))
	r.prints(`ls . shut; cat d; test ! f -ef twin; test a -ef b`, ".: a b d f link same shut twin shut: file")
}

func TestMergedPartsHoldTheSameState(t *testing.T) {
	r := newRecorded(t)
	must(t, os.Mkdir(filepath.Join(r.dir.Path, "w"), 0o755))
	var states [][]string
	for i := range 2*mergeAt + 2 {
		name := filepath.Join(r.dir.Path, "w", fmt.Sprint(i%3))
		must(t, os.WriteFile(name, fmt.Appendln(nil, i), 0o644))
		states = append(states, r.record())
	}
	if parts := len(states[len(states)-1]); parts != 4 {
		t.Errorf("the last state has %d parts", parts)
	}
	for i, want := range map[int]string{33: "33 31 32", 16: "15 16 14", 2: "0 1 2"} {
		must(t, r.restore(t.Context(), states[i]))
		r.prints("cat *", want)
	}
}

func TestFailedRestoreChangesNothing(t *testing.T) {
	r := newRecorded(t)
	r.run("echo old >f; head -c 200000 /dev/urandom >large")
	saved := r.record()
	r.run("echo new >f; rm large")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := r.restore(ended, saved); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled restore: %v", err)
	}
	sum, err := DigestPart(t.Context(), saved[0])
	must(t, err)
	for pattern, content := range map[string]string{indexName: "\x01\x83\x00\x05\x00", "index*": "\x02", "*.pack": "OLD\n", "*.file": "short"} {
		part := t.TempDir()
		must(t, CopyPart(t.Context(), part, saved[0]))
		if same, _ := DigestPart(t.Context(), part); same != sum {
			t.Error("a copy has another digest")
		}
		names, _ := filepath.Glob(filepath.Join(part, pattern))
		must(t, os.WriteFile(names[0], []byte(content), 0o600))
		if same, _ := DigestPart(t.Context(), part); same == sum || r.restore(t.Context(), []string{part}) == nil {
			t.Errorf("the damage to %s went unnoticed", pattern)
		}
		r.prints("ls -A .. .; cat f", ".: f ..: w new")
	}
}

func TestHostileIndexIsRefused(t *testing.T) {
	entry := func(mode uint32) Entry { return Entry{State: baseline.State{Mode: mode}} }
	top, file := record{Path: "w", Entry: entry(baseline.TypeDir)}, entry(baseline.TypeFile)
	linked := file
	linked.Link = "../outside"
	for name, x := range map[string]index{
		"":                 {records: []record{top, {Path: "w/f", Entry: file}}},
		"a path outside":   {records: []record{top, {Path: "w/../../f", Entry: file}}},
		"an absolute path": {records: []record{top, {Path: "/f", Entry: file}}},
		"through a link":   {records: []record{top, {Path: "w/l", Entry: entry(baseline.TypeLink)}, {Path: "w/l/f", Entry: file}}},
		"a device":         {records: []record{top, {Path: "w/f", Entry: entry(0o060666)}}},
		"a link outside":   {records: []record{top, {Path: "w/f", Entry: linked}}},
		"content outside":  {blobs: []blob{{File: "../x.pack"}}},
	} {
		part := t.TempDir()
		must(t, x.write(filepath.Join(part, indexName)))
		if _, err := Load(t.Context(), []string{part}); (err == nil) != (name == "") {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

// Sessions on people's disks have this format.
func TestIndexKeepsItsFormat(t *testing.T) {
	state := baseline.State{Mode: baseline.TypeFile | 0o644, Size: 3, Hash: [32]byte{7}}
	want := index{
		level:   1,
		records: []record{{Path: "w/\xff", Entry: Entry{State: state, UID: 4, GID: 5, Modified: 6, Attrs: "a", Link: "l"}}},
		blobs:   []blob{{key: keyOf(state), File: "x.pack", Offset: 9}},
	}
	hash := "\x58\x20\x07" + strings.Repeat("\x00", 31)
	stored := "\x01\x83\x01\x01\x01" + "\x8a\x63w/\xff\x19\x81\xa4\x03" + hash + "\x04\x05\x06\x61a\x61l\xf6" + "\x84\x03" + hash + "\x66x.pack\x09"
	name := filepath.Join(t.TempDir(), indexName)
	must(t, want.write(name))
	if written, _ := os.ReadFile(name); string(written) != stored {
		t.Errorf("wrote %q", written)
	}
	got, err := readIndex(name)
	must(t, err)
	if got.level != want.level || !slices.Equal(got.records, want.records) || !slices.Equal(got.blobs, want.blobs) {
		t.Errorf("read %+v", got)
	}
}
