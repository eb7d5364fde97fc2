package changes

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/internal/sys/state"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

const defaultSeeds = 8

var applySeeds = flag.Int("apply.seeds", defaultSeeds, "how many random trees TestApplyIsATransaction tries")

// victimRole, as the first argument, makes the test binary apply an upper layer
// and die of SIGKILL before its nth write.
const victimRole = "apply-and-die"

func TestMain(m *testing.M) {
	if len(os.Args) < 7 || os.Args[1] != victimRole {
		// A failure that is injected into its removal leaves a journal behind.
		journalBase, _ = os.MkdirTemp("", "journals")
		defer os.RemoveAll(journalBase)
		m.Run()
		return
	}
	journalBase = os.Args[6]
	n, _ := strconv.Atoi(os.Args[4])
	beforeWrite = func() error {
		if n--; n < 0 {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
		return nil
	}
	if os.Args[5] == "true" {
		renameat2 = renameWithoutFlags
	}
	set, err := Scan(context.Background(), Source{Lower: os.Args[2], Target: os.Args[2], Upper: os.Args[3]})
	if err == nil {
		set.IncludeCommits()
		err = set.Apply(context.Background(), Options{})
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func renameWithoutFlags(fromDir int, from string, toDir int, to string, flags uint) error {
	if flags != 0 {
		return unix.EINVAL
	}
	return unix.Renameat(fromDir, from, toDir, to)
}

// killAt reports whether the Apply had an nth write to die at.
func (l *overlayDirs) killAt(n int, noFlags bool) bool {
	l.Helper()
	cmd := exec.Command("/proc/self/exe", victimRole, l.Lower, l.Upper, strconv.Itoa(n), strconv.FormatBool(noFlags), journalBase)
	out, err := cmd.CombinedOutput()
	if err != nil && cmd.ProcessState.Exited() {
		l.Fatalf("%v: %s", err, out)
	}
	return err != nil
}

// failAt fails an Apply's nth write, and with lasting all later ones too.
func failAt(n int, errno syscall.Errno, lasting bool, apply func() error) (reached bool, err error) {
	defer func(old func() error) { beforeWrite = old }(beforeWrite)
	beforeWrite = func() error {
		if n--; n == -1 || n < 0 && lasting {
			return errno
		}
		return nil
	}
	err = apply()
	return n < 0, err
}

// applyNothing is somebody else's Apply to the same directory.
func (l *overlayDirs) applyNothing() error {
	other := overlay(l.T, nil, nil)
	other.Lower, other.Target = l.Lower, l.Lower
	return other.scan().Apply(l.Context(), Options{})
}

// randomEdits returns a tree before and after random edits and moves. No two
// files have the same content.
func randomEdits(seed int) (before, after files) {
	r := rand.New(rand.NewPCG(uint64(seed), 0))
	name := func() string {
		parts := make([]string, 1+r.IntN(3))
		for i := range parts {
			parts[i] = []string{"a", "b", "c\xff"}[r.IntN(3)]
		}
		return path.Join(parts...)
	}
	count := 0
	content := func() string {
		count++
		return []string{"", "", "", link}[r.IntN(4)] + strconv.Itoa(count)
	}
	take := func(tree files, top string) files {
		taken := files{}
		for p, c := range tree {
			if pathname.Within(p, top) {
				taken[p[len(top):]] = c
				delete(tree, p)
			}
		}
		return taken
	}
	place := func(tree files, top string, taken files) {
		maps.DeleteFunc(tree, func(p, _ string) bool { return pathname.Within(p, top) || pathname.Within(top, p) })
		for rest, c := range taken {
			tree[top+rest] = c
		}
	}
	existing := func(tree files) string {
		all := append(slices.Sorted(maps.Keys(tree)), "a")
		parts := strings.Split(all[r.IntN(len(all))], "/")
		return path.Join(parts[:max(1, len(parts)-r.IntN(2))]...)
	}
	before = files{"top": content(), "other": content()}
	for range 10 {
		place(before, name(), files{"": content()})
	}
	after = maps.Clone(before)
	for range 3 + r.IntN(6) {
		switch r.IntN(6) {
		case 0:
			place(after, name(), files{"": content()})
		case 1:
			place(after, existing(after), files{"": content()})
		case 2:
			take(after, existing(after))
		case 3:
			place(after, name(), take(after, existing(after)))
		case 4:
			place(after, existing(after), take(after, existing(after)))
		case 5: // a rotation: the second moves on, and the first takes its place
			first, second := existing(after), existing(after)
			a, b := take(after, first), take(after, second)
			place(after, []string{first, existing(after)}[r.IntN(2)], b)
			place(after, second, a)
		}
	}
	return before, after
}

// overlayFrom returns layers whose changes turn before into after.
func overlayFrom(t *testing.T, before, after files) *overlayDirs {
	upper := maps.Clone(after)
	for p := range after {
		if top, _, isDir := strings.Cut(p, "/"); isDir {
			upper[top+"/"] = opaque
		}
	}
	for p := range before {
		if top, _, _ := strings.Cut(p, "/"); upper[top] == "" && upper[top+"/"] == "" {
			upper[top] = whiteout
		}
	}
	return overlay(t, before, upper)
}

// visible returns the files of a tree that have real names.
func visible(t *testing.T, dir string) files {
	found := contents(t, dir)
	maps.DeleteFunc(found, func(p, _ string) bool { return strings.HasPrefix(p, ".sandbox-") || strings.HasSuffix(p, "/") })
	return found
}

// replacedWith returns the path whose one rename takes p's old version away or
// brings its new one, or "" if p is simply added or deleted.
func replacedWith(p string, before, after files) string {
	has := func(tree files, top string) bool {
		return slices.ContainsFunc(slices.Collect(maps.Keys(tree)), func(p string) bool { return pathname.Within(p, top) })
	}
	for ; p != "."; p = path.Dir(p) {
		if before[p] != "" && has(after, p) || after[p] != "" && has(before, p) {
			return p
		}
	}
	return ""
}

// wantNothingLost checks a tree in which an Apply has stopped.
func wantNothingLost(t *testing.T, now, before, after files, noFlags bool) {
	t.Helper()
	// A file system that cannot swap changes a path's type in two steps.
	exempt := func(p string) bool {
		top := replacedWith(p, before, after)
		return noFlags && top != "" && (before[top] == "" || after[top] == "")
	}
	for _, tree := range []files{before, after, now} {
		for p := range tree {
			if now[p] != before[p] && now[p] != after[p] && !exempt(p) {
				t.Errorf("%q holds %q, which is neither %q nor %q", p, now[p], before[p], after[p])
			}
		}
	}
	moves, waitsFor := map[string]string{}, map[string][]string{}
	for from, content := range before {
		for to := range after {
			if after[to] == content {
				moves[from] = to
				top := replacedWith(from, before, after)
				waitsFor[top] = append(waitsFor[top], replacedWith(to, before, after))
			}
		}
	}
	for from, to := range moves {
		// Of files that trade places, one has to step aside.
		reached := []string{replacedWith(to, before, after)}
		for i := 0; i < len(reached) && reached[0] != ""; i++ {
			for _, next := range waitsFor[reached[i]] {
				if next != "" && !slices.Contains(reached, next) {
					reached = append(reached, next)
				}
			}
		}
		cycle := reached[0] != "" && slices.Contains(reached, replacedWith(from, before, after))
		if !cycle && !exempt(from) && now[from] != before[from] && now[to] != before[from] {
			t.Errorf("the file that moves from %q to %q is at neither", from, to)
		}
	}
}

// Pass -apply.seeds=N for more trees.
func TestApplyIsATransaction(t *testing.T) {
	if *applySeeds == defaultSeeds { // passing the flag is a request to run it
		testenv.Slow(t)
	}
	testenv.Heavy(t)
	for seed := range *applySeeds {
		before, after := randomEdits(seed)
		noFlags := seed%4 == 3
		for _, fault := range []string{"SIGKILL", "ENOSPC", "EIO", "EIO for good"} {
			t.Run(fmt.Sprint("seed ", seed, " ", fault), func(t *testing.T) {
				if noFlags {
					renameat2 = renameWithoutFlags
					defer func() { renameat2 = unix.Renameat2 }()
				}
				n := 0
				for ; interruptAt(t, n, fault, before, after, noFlags); n++ {
					if t.Failed() {
						t.Fatalf("at write %d, from %q to %q", n, before, after)
					}
				}
				if n < 5 {
					t.Errorf("only %d writes, from %q to %q", n, before, after)
				}
			})
		}
	}
}

// interruptAt reports whether the Apply had an nth write.
func interruptAt(t *testing.T, n int, fault string, before, after files, noFlags bool) (reached bool) {
	l := overlayFrom(t, before, after)
	set := l.scan()
	apply := func() error { return set.Apply(t.Context(), Options{}) }
	if fault == "SIGKILL" {
		reached = l.killAt(n, noFlags)
	} else {
		errno := map[bool]syscall.Errno{true: unix.ENOSPC, false: unix.EIO}[fault == "ENOSPC"]
		var err error
		reached, err = failAt(n, errno, fault == "EIO for good", apply)
		switch {
		case err == nil:
			wantNothingLost(t, visible(t, l.Lower), after, after, false)
		case !errors.Is(err, errno):
			t.Errorf("got %v", err)
		case !errors.Is(err, ErrUnfinished):
			holds(t, l.Lower, before)
			set = l.scan() // what was undone is no edit of the host's
		}
	}
	wantNothingLost(t, visible(t, l.Lower), before, after, noFlags)

	// No sweep takes what is needed, and the recovery can be interrupted too.
	state.Sweep(l.Lower)
	if n%3 == 1 {
		_, _ = failAt(n/2, unix.EIO, true, l.applyNothing)
		wantNothingLost(t, visible(t, l.Lower), before, after, noFlags)
	}
	if n%2 == 1 {
		it.Must(t, l.applyNothing())
		if now := visible(t, l.Lower); !maps.Equal(now, before) && !maps.Equal(now, after) {
			t.Errorf("another Apply neither finished nor undid it: %q", now)
		}
	}
	it.Must(t, apply())
	holds(t, l.Lower, after)
	return reached
}

// killWhen kills an Apply at the first write after which its tree satisfies done.
func killWhen(t *testing.T, before, after files, done func(now files) bool) *overlayDirs {
	for n := 0; ; n++ {
		l := overlayFrom(t, before, after)
		if !l.killAt(n, false) {
			t.Fatal("the Apply ran to its end")
		}
		if done(visible(t, l.Lower)) {
			return l
		}
		it.Must(t, l.applyNothing()) // which removes the journal
	}
}

func TestRecoveryRespectsLaterEdits(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	before, after := files{"src/a": "1", "src/b": "2", "x": "3"}, files{"lib/a": "1", "lib/b": "2", "x": "4"}
	moved := func(now files) bool { return now["lib/a"] != "" }

	t.Run("to a file at its old or new path", func(t *testing.T) {
		l := killWhen(t, before, after, moved)
		put(t, l.Lower, files{"lib/a": "edited", "src/b": "edited too"})
		it.Must(t, l.applyNothing())
		holds(t, l.Lower, files{"lib/a": "edited", "lib/b": "2", "src/b": "edited too", "x": "4"})
	})
	t.Run("that remove the new copy", func(t *testing.T) {
		l := killWhen(t, before, after, moved)
		it.Must(t, os.RemoveAll(l.Lower+"/lib"))
		err := l.applyNothing()
		aside, _ := filepath.Glob(l.Lower + "/sandbox-unapplied-*")
		if err == nil || len(aside) != 1 || !strings.Contains(err.Error(), aside[0]) {
			t.Fatalf("got %v, beside %q", err, aside)
		}
		it.Must(t, l.applyNothing())
		holds(t, l.Lower, files{"src/a": "1", "src/b": "2", "x": "3", path.Base(aside[0]) + "/x": "4"})
	})
}

// A command that writes to the workspace for real can plant or alter anything there.
func TestRecoveryTrustsNothingInTheWorkspace(t *testing.T) {
	before, after := files{"a": "1", "b": "2"}, files{"a": "3", "b": "4"}
	l := killWhen(t, before, after, func(now files) bool { return now["a"] == "3" })
	committed, _ := filepath.Glob(l.Lower + "/*" + committedSuffix)

	elsewhere := overlay(t, before, nil)
	planted := elsewhere.Lower + "/" + path.Base(committed[0])
	it.Must(t, os.CopyFS(planted, os.DirFS(committed[0])))
	found, err := Prepare(t.Context(), elsewhere.Lower, "")
	if err != nil || found.Finished || !slices.Equal(found.Unknown, []string{planted}) || !maps.Equal(visible(t, elsewhere.Lower), before) {
		t.Errorf("a copy in another workspace: %+v, %v, %q", found, err, visible(t, elsewhere.Lower))
	}

	put(t, committed[0], files{"1": "tampered"})
	if err := l.applyNothing(); err == nil {
		t.Error("finished from a staged file that was altered")
	}
	holds(t, l.Lower, files{"a": "3", "b": "2"})
}

func TestOnlyAnApplyWithGitFinishesOneThatWritesThere(t *testing.T) {
	l := overlay(t, files{".git/hooks/": ""}, files{".git/hooks/a": "1", ".git/hooks/b": "2"})
	set := l.scan()
	for n := 0; ; n++ {
		_, err := failAt(n, unix.EIO, true, func() error { return set.Apply(t.Context(), Options{Git: true}) })
		if it.Must(t, l.applyNothing()); err == nil {
			t.Fatal("the Apply ran to its end")
		}
		holds(t, l.Lower+"/.git/hooks", files{})
		if errors.Is(err, ErrUnfinished) {
			break
		}
	}
	it.Must(t, set.Apply(t.Context(), Options{Git: true, Only: []string{"nothing"}}))
	holds(t, l.Lower+"/.git/hooks", files{"a": "1", "b": "2"})
}

func TestInterruptedApplyRestoresModes(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	it.EachCaller(t, func(t *testing.T) {
		for n, reached := 0, true; reached; n++ {
			l := overlay(t, files{"ro/f": "1"}, files{"ro/f": "2", "new/f": "2"})
			it.Must(t, errors.Join(os.Chmod(l.Lower+"/ro", 0o555), os.Chmod(l.Upper+"/ro", 0o555), os.Chmod(l.Upper+"/new", 0o500)))
			l.Map = ids.Map{}
			reached = l.killAt(n, false)
			it.Must(t, l.applyNothing())
			for name, want := range map[string]fs.FileMode{"ro": 0o555, "new": 0o500} {
				if info, err := os.Stat(l.Lower + "/" + name); err == nil && info.Mode().Perm() != want {
					t.Errorf("after a kill at write %d, %s has mode %v", n, name, info.Mode())
				}
			}
		}
	})
}

func TestEditDuringApplyIsNeverOverwritten(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	defer func(old func() error) { beforeWrite = old }(beforeWrite)
	for _, edited := range []string{"replaced", "deleted", "added", "dir/new"} {
		for n, reached := 0, true; reached; n++ {
			l := overlayFrom(t, files{"replaced": "1", "deleted": "2", "dir/old": "3"}, files{"replaced": "4", "added": "5", "dir": "6"})
			set, left := l.scan(), n
			var errEdit error
			beforeWrite = func() error {
				if left--; left == -1 {
					errEdit = os.WriteFile(l.Lower+"/"+edited, []byte("the host's"), 0o644)
				}
				return nil
			}
			err := set.Apply(t.Context(), Options{})
			reached = left < 0
			if now := visible(t, l.Lower); reached && errEdit == nil && now[edited] != "the host's" {
				t.Errorf("an edit of %s before write %d is lost: %q, %v", edited, n, now, err)
			}
		}
	}
}
