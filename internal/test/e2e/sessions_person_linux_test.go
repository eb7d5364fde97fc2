package e2e

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// conflicts checks that Apply refuses, and for which paths.
func (s overlaid) conflicts(want string) {
	s.t.Helper()
	changes, err := s.Changes(s.t.Context())
	it.Must(s.t, err)
	err = changes.Apply(s.t.Context())
	if conflict, ok := errors.AsType[*rootfs.ConflictError](err); !ok || strings.Join(conflict.Paths, " ") != want {
		s.t.Errorf("Apply returned %v, want a conflict at %s", err, want)
	}
}

// eachSetUp runs test on each kind of workspace, without and with a background process.
func eachSetUp(t *testing.T, test func(t *testing.T, kind workspaceKind, busy bool)) {
	testenv.Slow(t)
	eachWorkspaceKind(t, func(t *testing.T, kind workspaceKind) {
		withAndWithoutProcess(t, func(t *testing.T, busy bool) { test(t, kind, busy) })
	})
}

func TestSyncShowsAPersonsWork(t *testing.T) {
	testenv.Program(t, "git")
	testenv.Heavy(t)
	eachSetUp(t, func(t *testing.T, kind workspaceKind, busy bool) {
		const commit = "git add -A; git -c user.name=t -c user.email=t@example.test commit -qm "
		p := newProject(t, kind, "echo old >f; git init -q; "+commit+"first")
		s := p.open()
		s.keepBusy(busy)
		// Looking first fills the kernel's caches with what is about to go stale.
		s.prints("cat f; test ! -e g; git log --format=%s; echo mine >mine", "old first")
		p.person("echo saved >f~; mv f~ f; echo added >g; " + commit + "second")
		s.sync()
		s.prints("ls; cat f g; git log --format=%s; git status --short", "f g mine saved added second first ?? mine")
		s.apply("added mine")
	})
}

func TestSyncFollowsDirectories(t *testing.T) {
	testenv.Heavy(t)
	eachSetUp(t, func(t *testing.T, kind workspaceKind, busy bool) {
		p := newProject(t, kind, "mkdir -p gone moved/sub remade shared; for d in gone moved/sub remade shared; do echo $d >$d/f; done; touch swapped")
		s := p.open()
		s.keepBusy(busy)
		const list = "find . -mindepth 1 | LC_ALL=C sort"
		s.prints("rm -r remade; mkdir remade; echo mine >remade/mine; echo mine >shared/mine; cat */f moved/sub/f swapped", "gone shared moved/sub")
		p.person("rm -r gone swapped; mv moved here; mkdir swapped; chmod 700 shared; for d in remade shared swapped; do echo new >$d/new; done")
		s.sync()
		const want = "./here ./here/sub ./here/sub/f ./remade ./remade/mine ./remade/new ./shared ./shared/f ./shared/mine ./shared/new ./swapped ./swapped/new"
		s.prints(list, want)
		s.prints("cat */new; stat -c %a shared; test ! -e gone/f; test ! -e moved", "new new new 700")
		s.apply("deleted remade/f, added remade/mine, added shared/mine")
		p.hostPrints(list, want)
	})
}

func TestAppliedPathIsNoLongerAChange(t *testing.T) {
	testenv.Heavy(t)
	eachSetUp(t, func(t *testing.T, kind workspaceKind, busy bool) {
		p := newProject(t, kind, "seq 9 >a; echo old >b")
		s := p.open()
		s.keepBusy(busy)
		s.prints("sed -i s/1/mine/ a", "")
		s.apply("modified a")
		p.person("sed -i s/9/theirs/ a")
		s.prints("echo new >b", "")
		var patch strings.Builder
		it.Must(t, s.changed("modified b").Diff(&patch))
		if got := patch.String(); !strings.Contains(got, "+new") || strings.Contains(got, "a/a") {
			t.Errorf("the patch is:\n%s", got)
		}
		s.apply("modified b")
		p.hostPrints("cat a b", "mine 2 3 4 5 6 7 8 theirs new")

		s.sync()
		s.prints("sed -i s/5/again/ a", "")
		s.apply("modified a")
		p.hostPrints("cat a", "mine 2 3 4 again 6 7 8 theirs")
	})
}

func TestSyncDoesNotSettleAConflict(t *testing.T) {
	testenv.Heavy(t)
	eachSetUp(t, func(t *testing.T, kind workspaceKind, busy bool) {
		p := newProject(t, kind, "for f in both deleted lost; do echo old >$f; done")
		s := p.open()
		s.keepBusy(busy)
		s.prints("for f in added both lost; do echo mine >$f; done; rm deleted", "")
		p.person("for f in added both deleted; do echo theirs >$f; done; rm lost")
		s.sync()
		s.prints("ls; cat *", "added both lost mine mine mine")
		s.conflicts("added both deleted lost")
		p.resume(s.checkpoint()).conflicts("added both deleted lost")
		p.hostPrints("ls; cat *", "added both deleted theirs theirs theirs")
	})
}

// The command may or may not find the person's work, but it has not read it.
func TestBlindEditsLoseNothingOfThePersons(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachWorkspaceKind(t, func(t *testing.T, kind workspaceKind) {
		for name, edit := range map[string]string{
			"overwrite": "echo mine >d/f", "replace": "echo mine >x; mv x d/f", "create": "echo mine >d/new",
			"delete": "rm d/f", "rm -r": "rm -rf d || true", "swap": "rm -rf d && echo mine >d || true", "rename": "mv d e || true",
		} {
			t.Run(name, func(t *testing.T) {
				p := newProject(t, kind, "mkdir d; echo old >d/f")
				s := p.open()
				s.prints("cat d/f; test ! -e d/new", "old")
				p.person("echo saved >x; mv x d/f; echo added >d/new")
				s.prints(edit, "")
				for range 2 {
					changes, err := s.Changes(t.Context())
					it.Must(t, err)
					err = changes.Apply(t.Context(), rootfs.Merge())
					if _, ok := errors.AsType[*rootfs.ConflictError](err); !ok {
						it.Must(t, err)
					}
					p.hostPrints("grep -rhx -e saved -e added . | sort -u", "added saved")
					s.sync()
				}
			})
		}
	})
}

func TestRenamedFileIsNoConflict(t *testing.T) {
	testenv.Heavy(t)
	p := newProject(t, overlayKind, "echo old >f")
	s := p.open()
	s.prints("mv f f.bak; echo mine >f", "")
	p.person("echo theirs >g")
	s.apply("modified f, added f.bak")
}

func TestEditOfAFileThatThePersonDeleted(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	for _, name := range []string{"f", "d/f"} {
		p := newProject(t, overlayKind, "mkdir d; echo old >f; echo old >d/f")
		s := p.open()
		s.prints("cat f d/f", "old old")
		p.person("rm -r f d; sleep 0.02")
		// The kernel may or may not have forgotten the file.
		if output(t, s, `echo mine >>"$1"; cat "$1" || true`, name) == "old\nmine" {
			s.sync()
			top, _, _ := strings.Cut(name, "/")
			s.conflicts(top)
		}
	}
}

func TestConflictOutlastsThePersonsDeletion(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	p := newProject(t, overlayKind, "")
	s := p.open()
	s.prints("mkdir d", "")
	s.apply("added d")
	s.checkpoint()
	p.person("echo theirs >d/f")
	s.prints("echo mine >>d/f", "")
	s.conflicts("d/f")
	p.person("rm d/f")
	s.conflicts("d/f")
}

func TestSyncAfterBothRemovedADirectory(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachWorkspaceKind(t, func(t *testing.T, kind workspaceKind) {
		p := newProject(t, kind, "mkdir d; echo old >d/f")
		s := p.open()
		s.prints("rm -r d", "")
		p.person("rm -r d")
		s.apply("")
		p.person("mkdir d; echo new >d/f")
		s.sync()
		s.prints("cat d/f", "new")
	})
}

func TestSyncKeepsConflictsOfDirectories(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachWorkspaceKind(t, func(t *testing.T, kind workspaceKind) {
		p := newProject(t, kind, "mkdir removed replaced")
		s := p.open()
		s.prints("mkdir -m 755 made; chmod 700 removed; echo mine >replaced/f", "")
		p.person("mkdir -m 700 made; rmdir removed replaced; echo theirs >replaced")
		s.sync()
		s.prints("stat -c %a made removed; cat replaced/f", "755 700 mine")
		s.conflicts("made removed replaced")
	})
}

// The first checkpoint has the session's file, so the second has to hide that one, but not the person's.
func TestPersonReusesTheNameOfARemovedFile(t *testing.T) {
	testenv.Heavy(t)
	eachSetUp(t, func(t *testing.T, kind workspaceKind, busy bool) {
		for _, edit := range []string{"rm d", "rm d; mkdir d"} {
			p := newProject(t, kind, "")
			s := p.open()
			s.keepBusy(busy)
			s.prints("echo mine >d", "")
			s.checkpoint()
			s.prints(edit, "")
			s.checkpoint()
			p.person("mkdir d; echo theirs >d/f")
			s.sync()
			fork := p.resume(s.checkpoint())
			fork.prints("cat d/f", "theirs")
			fork.changed("")
		}
	})
}

func TestForksKeepTheirOwnFilesUntilTheySync(t *testing.T) {
	testenv.Heavy(t)
	eachSetUp(t, func(t *testing.T, kind workspaceKind, busy bool) {
		p := newProject(t, kind, "mkdir d; for f in edited gone d/f; do echo old >$f; done")
		cp := p.open().checkpoint()
		first, second := p.resume(cp), p.resume(cp)
		second.keepBusy(busy)
		first.prints("echo first >edited; echo first >added; rm -r gone d", "")
		second.prints("echo second >own", "")
		first.apply("added added, deleted d, deleted d/f, modified edited, deleted gone")

		const own = "d edited gone own old old old"
		second.prints("ls; cat edited gone d/f", own)
		second.checkpoint()
		second.prints("ls; cat edited gone d/f", own)
		second.changed("added own")
		second.sync()
		second.prints("ls; cat *", "added edited own first first second")
		second.apply("added own")
		first.prints("ls", "added edited")
	})
}

func TestForkReachesBackToTheFirstOpening(t *testing.T) {
	testenv.Heavy(t)
	eachSetUp(t, func(t *testing.T, kind workspaceKind, busy bool) {
		p := newProject(t, kind, "echo old >a; echo old >b")
		s := p.open()
		s.keepBusy(busy)
		s.prints("echo mine >a", "")
		cp := saveAndLoad(t, s.checkpoint(), p.top+"/saved")
		it.Must(t, s.Close())
		p.person("echo theirs >a")
		fork := p.resume(cp)
		fork.prints("echo fork >b", "")
		if list := changedPaths(t, fork); list != "a b" {
			t.Errorf("the changes are %s", list)
		}
		fork.conflicts("a")
	})
}

func changedPaths(t *testing.T, s overlaid) string {
	t.Helper()
	changes, err := s.Changes(t.Context())
	it.Must(t, err)
	var paths []string
	for _, c := range changes.List() {
		paths = append(paths, c.Path)
	}
	return strings.Join(paths, " ")
}

func TestIgnoredTreesAreNotRead(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachWorkspaceKind(t, func(t *testing.T, kind workspaceKind) {
		p := newProject(t, kind, "echo build >.gitignore")
		s := p.open()
		s.prints("echo work >work.txt; mkdir -p build/sub; echo output >build/sub/object", "")
		read := watchReads(t, p.state, "object")
		changes, err := s.UnignoredChanges(t.Context())
		it.Must(t, err)
		if list := changes.List(); len(list) != 1 || list[0].Path != "work.txt" || read() {
			t.Errorf("lists %v, or read the ignored file", list)
		}

		changes, err = s.Changes(t.Context())
		it.Must(t, err)
		it.Must(t, changes.Apply(t.Context(), rootfs.SkipIgnored()))
		p.hostPrints("ls", "work.txt")
		it.Must(t, changes.Apply(t.Context()))
		p.hostPrints("cat build/sub/object", "output")
		if !read() {
			t.Error("the watch missed the reading of the file")
		}
	})
}

// watchReads watches the files of this name beneath dir. The function that it returns
// reports whether one has been read since its last call.
func watchReads(t *testing.T, dir, name string) func() bool {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	it.Must(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	for file := range strings.FieldsSeq(scriptIn(t, dir, "find . -name "+name+" 2>/dev/null; true", nil)) {
		_, err := unix.InotifyAddWatch(fd, dir+"/"+file, unix.IN_ACCESS)
		it.Must(t, err)
	}
	return func() bool {
		n, _ := unix.Read(fd, make([]byte, 4096))
		return n > 0
	}
}
