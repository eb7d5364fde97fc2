package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/seccomp"
)

func init() {
	// The role "rename HOW FROM TO" makes one call, and prints "ok" or its errno. mv would
	// hide EXDEV by copying.
	roles["rename"] = func(args []string) error {
		err := renameCalls[args[0]](args[1], args[2])
		if errno, ok := errors.AsType[unix.Errno](err); ok {
			fmt.Println(unix.ErrnoName(errno))
			return nil
		} else if err == nil {
			fmt.Println("ok")
		}
		return err
	}
	roles["describe"] = func(args []string) error { return printAttributes(args[0]) }
}

var renameCalls = map[string]func(from, to string) error{
	"plain": unix.Rename,
	"noreplace": func(from, to string) error {
		return unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
	},
	"exchange": func(from, to string) error {
		return unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_EXCHANGE)
	},
	"at": func(from, to string) error {
		dir, err := unix.Open(filepath.Dir(from), unix.O_PATH, 0)
		if err != nil {
			return err
		}
		return unix.Renameat(dir, filepath.Base(from), dir, to)
	},
	"signalled": func(from, to string) error {
		signal.Notify(make(chan os.Signal, 1), unix.SIGUSR1)
		go func() {
			for range time.Tick(200 * time.Microsecond) {
				_ = unix.Kill(unix.Getpid(), unix.SIGUSR1)
			}
		}()
		return unix.Rename(from, to)
	},
	"repeat": func(name, count string) error {
		n, err := strconv.Atoi(count)
		for i := 0; i < n/2 && err == nil; i++ {
			err = errors.Join(unix.Rename(name, name+"~"), unix.Rename(name+"~", name))
		}
		return err
	},
}

// printAttributes prints all that a rename has to keep.
func printAttributes(top string) error {
	firstName := map[uint64]string{}
	return filepath.WalkDir(top, func(name string, _ fs.DirEntry, err error) error {
		var st unix.Stat_t
		if err := errors.Join(err, unix.Lstat(name, &st)); err != nil {
			return err
		}
		inside := strings.TrimPrefix(name, top)
		fmt.Printf("%q %o %d:%d %d", inside, st.Mode, st.Uid, st.Gid, st.Mtim.Nano())
		switch st.Mode & unix.S_IFMT {
		case unix.S_IFREG:
			if firstName[st.Ino] == "" {
				firstName[st.Ino] = inside
			}
			fmt.Printf(" %q is %q", hostFile(name), firstName[st.Ino])
		case unix.S_IFLNK:
			target, _ := os.Readlink(name)
			fmt.Printf(" %q", target)
		}
		buf := make([]byte, 1024)
		for _, key := range []string{"user.note", "system.posix_acl_access", "system.posix_acl_default"} {
			if n, err := unix.Lgetxattr(name, key, buf); err == nil {
				fmt.Printf(" %s=%q", key, buf[:n])
			}
		}
		fmt.Println()
		return nil
	})
}

// inRole is the start of a script that can use the roles above as shell functions.
func inRole(script string) string {
	return fmt.Sprintf(`rename() { %[1]s=rename '%[2]s' "$@"; }; describe() { %[1]s=describe '%[2]s' "$@"; }; `, roleVar, self()) + script
}

func openForRenames(t *testing.T, script string, opts ...sandbox.Option) (overlaid, string) {
	t.Helper()
	return openCopyOnWrite(t, script, append(opts, withSelf())...)
}

func TestRenameDirectory(t *testing.T) {
	const tree = "mkdir -p docs/sub; echo 1 >docs/a; echo 2 >docs/sub/b"
	s, _ := openForRenames(t, tree, sandbox.Without(sandbox.Seccomp))
	s.prints(inRole("rename plain docs manual"), "EXDEV")
	reportsGap := func() bool { return strings.Contains(fmt.Sprint(s.sb.Report().Layer(sandbox.Overlay).Gaps), "EXDEV") }
	if !reportsGap() {
		t.Errorf("without seccomp, the report is\n%s", s.sb.Report())
	}

	s, dir := openForRenames(t, tree)
	if reportsGap() {
		t.Errorf("the report is\n%s", s.sb.Report())
	}
	s.prints(inRole("rename plain docs manual; ls -A; cat manual/a manual/sub/b"), "ok manual 1 2")
	changes := s.changed("deleted docs, deleted docs/a, deleted docs/sub, deleted docs/sub/b, added manual, added manual/a, added manual/sub, added manual/sub/b")
	hostPrints(t, dir, "ls -A", "docs")
	it.Must(t, changes.Apply(t.Context()))
	hostPrints(t, dir, "ls -A; cat manual/a manual/sub/b", "manual 1 2")
}

// After a checkpoint, the directories that the session made are in a lower layer too.
func TestRenameAfterACheckpoint(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	s, dir := openForRenames(t, "mkdir host; echo 0 >host/f")
	s.prints("for d in . ~ /tmp; do mkdir -p $d/d/sub; echo 1 >$d/d/sub/f; ln $d/d/sub/f $d/d/link; done", "")
	cp := checkpointOf(t, s.Session)
	renameAll := inRole("for d in . ~ /tmp; do rename plain $d/d $d/e; test ! -e $d/d; cat $d/e/sub/f; stat -c %h $d/e/link; done")
	s.prints(renameAll, "ok 1 2 ok 1 2 ok 1 2")
	s.prints(inRole("rename plain host e/host"), "ok")

	fork := overlaid{forkOf(t, s.sb, cp), t, s.sb}
	defer fork.Close()
	fork.prints(renameAll, "ok 1 2 ok 1 2 ok 1 2")

	checkpointOf(t, s.Session)
	s.prints(inRole("rename plain e d; ls -A . d"), "ok .: d d: host link sub")
	applyAllOf(t, s.Session, "added d", "added d/host", "added d/host/f", "added d/link", "added d/sub", "added d/sub/f", "deleted host", "deleted host/f")
	hostPrints(t, dir, "ls -A; cat d/host/f d/sub/f", "d 0 1")

	// Without a workspace, the first checkpoint brings the first overlay.
	plain := openOverlaid(t, withSelf())
	plain.prints("mkdir -p ~/d/sub", "")
	checkpointOf(t, plain.Session)
	plain.prints(inRole("rename plain ~/d ~/e; ls ~/e"), "ok sub")
}

func TestCheckpointWaitsForARename(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	s, _ := openForRenames(t, "mkdir -p d/sub; echo 1 >d/f; echo 2 >d/sub/g")
	taken := make(chan *sandbox.Checkpoint, 1)
	var once sync.Once
	stop := sabotageRebuilds(t, func(_ int, p *plan.Plan) {
		if !slices.ContainsFunc(p.Names(), func(n plan.Name) bool { return n.Label == "set times" }) {
			return
		}
		// The entries of d/sub are in the new directory, which does not have its name yet.
		once.Do(func() {
			go func() {
				cp, err := s.Checkpoint(t.Context())
				if err != nil {
					t.Error(err)
				}
				taken <- cp
			}()
			time.Sleep(100 * time.Millisecond)
		})
	})
	wantOutput(t, s, "ok", inRole("rename plain d e"))
	stop()
	cp := <-taken
	defer cp.Close()
	fork := overlaid{forkOf(t, s.sb, cp), t, s.sb}
	defer fork.Close()
	fork.prints("cd d 2>/dev/null || cd e; find . | sort", ". ./f ./sub ./sub/g")
}

func TestRenameLosesNoEditOfTheHosts(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	for edit, want := range map[string]string{"echo 2 >>d/f": "d/f", "echo 2 >d/new": "d/new"} {
		s, dir := openForRenames(t, "mkdir d; echo 1 >d/f")
		s.prints(inRole("rename plain d e"), "ok")
		scriptIn(t, dir, edit, nil)
		changes, err := s.Changes(t.Context())
		it.Must(t, err)
		_ = changes.Apply(t.Context(), rootfs.Merge()) // it may conflict, or leave the file where it is
		hostPrints(t, dir, "tail -n 1 "+want, "2")
	}
}

func TestRenameWithGit(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	testenv.Program(t, "git")
	s, _ := openForRenames(t, "git init -q; mkdir docs; echo 1 >docs/a; git add .; git -c user.name=t -c user.email=t@example.test commit -qm first")
	s.prints("git mv docs manual; git status --short", "R docs/a -> manual/a")
}

// Each call has to give the same answer, and leave the same files, as it does on the host.
func TestRenameIsAsOnTheHost(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	const tree = `mkdir -p a/x/y b/z empty ro/in; echo 1 >a/x/y/f; echo 2 >b/z/g; echo 3 >file; ln -s a link; ln -s a/x deep; chmod 555 ro`
	long := strings.Repeat("n", 255)
	for _, script := range []string{
		"rename plain a/ new/",
		"rename plain a empty",
		"rename plain a b",
		"rename plain a file",
		"rename plain a a",
		"rename plain a a/x/inner",
		"rename plain a/x/y a",
		"rename plain a/. new",
		"rename plain a missing/new",
		"rename plain link new",
		"rename plain link/x b/z/new",
		"rename plain deep/../x new",
		`ln -s "$PWD/a" abs; rename plain abs/x "$PWD/new"; rm abs`,
		"(cd b/z; rename plain ../../a ../new)",
		"rename plain ro/in new",
		"rename plain ro new",
		"rename noreplace a empty",
		"rename noreplace a new",
		"rename exchange a b",
		"rename exchange file a",
		"rename exchange a missing",
		"rename at a/x new",
		"rename signalled a new",
		"rename plain a new; rename plain new a",
		"echo 4 >a/x/added; rm a/x/y/f; mkdir -m 500 a/own; rename plain a new; mkdir a",
		"chmod 0 a/x/y/f; chmod 500 a/x/y a; rename plain a new",
		"exec 3>>a/x/y/f 4<b/z/g; rename exchange a b; echo more >&3; cat <&4",
		"mkdir " + long + "; rename plain a " + long,
	} {
		t.Run(script[:min(len(script), 50)], func(t *testing.T) {
			s, _ := openForRenames(t, tree)
			script := inRole("umask 022; " + script + `; find . -mindepth 1 -printf '%p %y %m\n' | LC_ALL=C sort; find . -type f -perm -400 | LC_ALL=C sort | xargs cat`)
			plain := openSession(t, newSandbox(t, sandbox.WithWorkspace(treeOf(t, tree)), withSelf()))
			got, want := runScript(t, s, script), output(t, plain, script)
			if strings.TrimSpace(string(got.Stdout)) != want || len(got.Denials) > 0 {
				t.Errorf("got\n%s%s%v\nwant\n%s", got.Stdout, got.Stderr, got.Denials, want)
			}
		})
	}
}

func treeOf(t testing.TB, script string) string {
	dir := it.TempDir(t)
	scriptIn(t, dir, script, nil)
	return dir
}

// richTree has something of each kind that a rebuild treats specially.
const richTree = `mkdir -p d/ro/deep d/plain d/sticky; echo 1 >d/f; echo 2 >d/ro/deep/g; echo 3 >d/plain/h; ln d/f d/ro/link; ln d/f d/also
	ln -s /etc/passwd d/symlink; mkfifo d/fifo; chmod 750 d; chmod 1777 d/sticky; chmod 555 d/ro/deep d/ro; touch -d 2001-02-03 d/f d/ro d/plain d`

func TestRenameKeepsAttributes(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	s, dir := openForRenames(t, richTree+"; mkdir d/many; cd d/many; seq 300 | xargs touch")
	// A default ACL that grants the owner, the group and others rwx, r-x and nothing.
	acl := []byte("\x02\x00\x00\x00\x01\x00\x07\x00\xff\xff\xff\xff\x04\x00\x05\x00\xff\xff\xff\xff\x20\x00\x00\x00\xff\xff\xff\xff")
	if err := errors.Join(unix.Setxattr(dir+"/d/plain", "user.note", []byte("dir"), 0), unix.Setxattr(dir+"/d/f", "user.note", []byte("file"), 0),
		unix.Setxattr(dir+"/d", "system.posix_acl_default", acl, 0)); err != nil {
		testenv.Lacks(t, "xattrs", err.Error())
	}
	before := output(t, s, inRole("describe d"))
	s.prints(inRole("rename plain d e; ls -A"), "ok e")
	if after := output(t, s, inRole("describe e")); after != before || !strings.Contains(before, `user.note="dir"`) {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}

// wantRenameRefused checks that a script prints EXDEV, with a denial that holds why.
func wantRenameRefused(t *testing.T, s overlaid, script, why string) {
	t.Helper()
	res := runScript(t, s, inRole(script))
	if string(res.Stdout) != "EXDEV\n" || len(res.Denials) != 1 || !strings.Contains(res.Denials[0].Detail, why) {
		t.Errorf("%s: printed %q%s, with denials %v", script, res.Stdout, res.Stderr, res.Denials)
	}
}

func TestRenameLeavesNoProcessInADeletedDirectory(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	s, _ := openForRenames(t, "mkdir -p d/sub; echo 1 >d/sub/f")
	wantRenameRefused(t, s, "cd d/sub; rename plain ../../d ../../e", "working directory")
	wantRenameRefused(t, s, "exec 3<d/sub; rename plain d e", "directory open")
	s.changed("")
	// Once it is in the upper layer, a directory moves with whoever is in it.
	s.prints(inRole("rename plain d e; cd e/sub; rename plain ../../e ../../d; cat f"), "ok ok 1")
}

func TestRenameLiftsNoMask(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	s, dir := openForRenames(t, "mkdir -p d/sub; echo secret >d/sub/a.key; echo 1 >d/f", sandbox.WithHidden("*.key"))
	s.prints("cat d/sub/a.key", "")
	for _, script := range []string{"rename plain d e", "rename plain d/sub d/other", "mkdir x; rename exchange x d; rmdir x"} {
		if got := output(t, s, inRole(script)); got != "EBUSY" && got != "EXDEV" {
			t.Errorf("%s: %s", script, got)
		}
	}
	s.prints("grep -r secret . || find . -type f | sort", "./d/f ./d/sub/a.key")
	s.changed("", rootfs.IncludeHidden())
	hostPrints(t, dir, "cat d/sub/a.key", "secret")
}

func TestRenameObeysTheProfile(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	s, _ := openForRenames(t, "mkdir d; echo 1 >d/f", sandbox.WithSeccomp(seccomp.Default().Deny("rename", "renameat", "renameat2")))
	res := runScript(t, s, inRole("rename plain d e; ls"))
	if string(res.Stdout) != "EPERM\nd\n" || len(res.Denials) != 1 || res.Denials[0].Kind != sandbox.DeniedSyscall {
		t.Errorf("printed %q, with denials %v", res.Stdout, res.Denials)
	}
	for _, opt := range []sandbox.Option{sandbox.WithSeccomp(seccomp.Docker()), sandbox.WithExplain()} {
		s, _ = openForRenames(t, "mkdir d; echo 1 >d/f", opt)
		s.prints(inRole("rename plain d e; cat e/f"), "ok 1")
	}
}

func TestRenameInAnImage(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	it.EachCaller(t, func(t *testing.T) {
		img, _ := pulledImage(t, v1.Config{}, []it.Entry{
			it.Dir("shut").WithMode(0o700).WithOwner(7, 8), it.Dir("shut/d").WithMode(0o2750).WithOwner(7, 8),
			it.Dir("shut/d/ro").WithMode(0o500).WithOwner(9, 9), it.File("shut/d/ro/f", "1").WithMode(0o4755).WithOwner(7, 8), it.Link("shut/d/g", "shut/d/ro/f"),
			it.File("opt/tool/f", "2"),
		})
		granted := it.TempDir(t)
		s := openOverlaid(t, sandbox.WithOverlay(img), sandbox.WithWorkspace(granted, rootfs.At("/opt/tool/work")))
		// If mv had to copy, the new file would get another inode.
		const list = "stat -c '%n %a %u:%g %Y' . ro ro/f g; stat -c %h g; stat -c %i new"
		before := output(t, s, "cd /shut/d; touch new; "+list)
		if after := output(t, s, "mv /shut/d /moved && test ! -e /shut/d && cd /moved && "+list); after != before {
			t.Errorf("before:\n%s\nafter:\n%s", before, after)
		}

		saved, err := s.Save(t.Context(), it.TempDir(t)+"/saved")
		it.Must(t, err)
		openOverlaid(t, sandbox.WithOverlay(saved)).prints("ls -A /shut; ls -A /moved; cat /moved/ro/f; stat -c ' %h' /moved/g", "g new ro 1 2")

		res := runScript(t, s, "mv /opt /other 2>/dev/null; echo 3 >/opt/tool/work/f")
		if hostFile(granted+"/f") != "3\n" || len(res.Denials) != 1 || !strings.Contains(res.Denials[0].Detail, "/opt/tool/work") {
			t.Errorf("a directory above a grant: %s, with denials %v", res.Stderr, res.Denials)
		}
	})
}

func TestRenameAsAnImagesOtherUser(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	it.EachCaller(t, func(t *testing.T) {
		img, _ := pulledImage(t, v1.Config{User: "app"}, []it.Entry{
			it.Dir("home/app/d").WithOwner(1000, 1000), it.Dir("home/app/d/roots"), it.File("home/app/d/roots/f", "1"),
			it.Dir("home/app/own").WithOwner(1000, 1000), it.File("home/app/own/roots", "2").WithMode(0o600),
		})
		if !manyIDs() {
			return // everything belongs to the one user
		}
		s := openOverlaid(t, sandbox.WithOverlay(img))
		// A copy by mv could neither read root's file nor keep its owner.
		s.prints("cd; mv own moved; stat -c %u moved/roots", "0")
		res := runScript(t, s, "cd; mv d e 2>/dev/null; stat -c %u d/roots d/roots/f; ls -A d")
		if string(res.Stdout) != "0\n0\nroots\n" || len(res.Denials) != 1 || !strings.Contains(res.Denials[0].Detail, "d/roots") {
			t.Errorf("with a directory of root's inside: printed %q, with denials %v", res.Stdout, res.Denials)
		}
	})
}

// sabotageRebuilds calls sabotage for each plan that a rebuild sends, with its number.
func sabotageRebuilds(t *testing.T, sabotage func(n int, p *plan.Plan)) (stop func() (plans int)) {
	var count atomic.Int32
	var inside atomic.Bool
	hook := func(p *plan.Plan) {
		spawns := slices.ContainsFunc(p.Names(), func(n plan.Name) bool { return n.Tag != "" })
		if !spawns && inside.CompareAndSwap(false, true) {
			defer inside.Store(false)
			sabotage(int(count.Add(1)), p)
		}
	}
	client.Sabotage.Store(&hook)
	t.Cleanup(func() { client.Sabotage.Store(nil) })
	return func() int {
		client.Sabotage.Store(nil)
		return int(count.Load())
	}
}

func TestRenameThatFailsChangesNothing(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	first, _ := openForRenames(t, richTree)
	before := output(t, first, inRole("describe d"))
	// Copying a file up parts it from its other names, until a rebuild links them again.
	links := regexp.MustCompile(` is "[^"]*"`)
	failures := 0
	for broken, more := 1, true; more; broken++ {
		s := overlaid{openSession(t, first.sb), t, first.sb}
		stop := sabotageRebuilds(t, func(n int, p *plan.Plan) {
			if n == broken {
				p.Break(len(p.Names()) - 1)
			}
		})
		res := runCmd(t, s, role("rename", "plain", "d", "e"))
		more = stop() >= broken
		name := "e"
		if string(res.Stdout) != "ok\n" {
			name = "d"
			failures++
		}
		after := output(t, s, inRole(`describe "$1"; ls -A`), name)
		if links.ReplaceAllString(after, "") != links.ReplaceAllString(before, "")+"\n"+name {
			t.Errorf("with plan %d broken: %s%v\nbefore:\n%s\nafter:\n%s", broken, res.Stdout, res.Denials, before, after)
		}
		it.Must(t, s.Close())
	}
	if failures < 20 {
		t.Errorf("only %d renames failed", failures)
	}
}

// Whenever the sandbox dies, its upper directory is as it was between two plans.
func TestRenameKeepsEveryFileReachable(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	s, _ := openForRenames(t, "mkdir -p d/sub; echo 1 >d/f; echo 2 >d/sub/g")
	staging, staged := regexp.MustCompile(`\.renaming-\w{8}`), 0
	stop := sabotageRebuilds(t, func(n int, _ *plan.Plan) {
		changes, err := s.Changes(t.Context())
		if err != nil {
			t.Error(err)
			return
		}
		missing := map[string]bool{}
		for _, c := range changes.List() {
			name := staging.ReplaceAllString(c.Path, "")
			if c.Kind == rootfs.Deleted || missing[name] {
				missing[name] = c.Kind == rootfs.Deleted
				staged++
			}
		}
		for name, lost := range missing {
			if lost {
				t.Errorf("before plan %d, %s is nowhere: %v", n, name, changes.List())
			}
		}
	})
	res := runCmd(t, s, role("rename", "plain", "d", "e"))
	if stop(); string(res.Stdout) != "ok\n" || staged == 0 {
		t.Errorf("printed %q, and %d entries were seen on their way", res.Stdout, staged)
	}
}

func TestRenameBesideAWriter(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	s, _ := openForRenames(t, "mkdir d; cd d; seq 200 | xargs touch")
	// The writer stops when d has gone, or by itself if the rename gave up.
	s.prints(inRole(`(i=0; while [ $i -lt 3000 ] && true >d/new$i; do i=$((i+1)); done 2>/dev/null; echo $i >/tmp/count) &
		rename plain d e >/dev/null; wait; ls | wc -l; echo $(($(ls * | wc -l) - $(cat /tmp/count)))`), "1 200")
}

func TestRenameKeepsToTheDiskLimit(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	s, _ := openForRenames(t, "mkdir d; for i in $(seq 64); do head -c 2097152 /dev/urandom >d/$i; done", sandbox.WithDiskLimit(8<<20))
	res := runCmd(t, s, role("rename", "plain", "d", "e"))
	if res.ExitCode == 0 || !strings.Contains(fmt.Sprint(res.Denials), "disk") {
		t.Errorf("exit %d, printed %q, with denials %v", res.ExitCode, res.Stdout, res.Denials)
	}
	s.changed("")
}

func TestRenameOnAFullDisk(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	it.InMountNamespace(t, func(t *testing.T) {
		state := t.TempDir()
		it.Must(t, syscall.Mount("tmpfs", state, "tmpfs", 0, "size=1m"))
		t.Cleanup(func() { it.Must(t, syscall.Unmount(state, syscall.MNT_DETACH)) })
		s, _ := openForRenames(t, "mkdir d; for f in 1 2 3 4; do head -c 400000 /dev/urandom >d/$f; done", sandbox.WithStateDir(state))
		s.prints(inRole("rename plain d e; ls -A; cat d/* | wc -c"), "ENOSPC d 1600000")
		s.changed("")
	})
}

// A container keeps the host's own files on an overlay, where the kernel's answer stands.
func TestRenameLeavesTheHostsOverlayAlone(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	it.InMountNamespace(t, func(t *testing.T) {
		dir := treeOf(t, "mkdir -p lower/d upper work merged; echo 1 >lower/d/f")
		t.Chdir(dir)
		if err := syscall.Mount("overlay", "merged", "overlay", 0, "lowerdir=lower,upperdir=upper,workdir=work,userxattr"); err != nil {
			testenv.Lacks(t, "overlay", err.Error())
		}
		t.Cleanup(func() { it.Must(t, syscall.Unmount(dir+"/merged", syscall.MNT_DETACH)) })
		s, _ := openForRenames(t, "true", sandbox.WithReadWrite(dir+"/merged"))
		wantOutput(t, s, "EXDEV", inRole(`rename plain "$1/d" "$1/e"`), dir+"/merged")
		hostPrints(t, dir, "ls -A upper", "")
	})
}

// BenchmarkRename shows what the supervisor adds to a rename that needs no help.
func BenchmarkRename(b *testing.B) {
	for _, kind := range []string{"file", "directory"} {
		for name, opts := range map[string][]sandbox.Option{"supervised": nil, "alone": {sandbox.Without(sandbox.Seccomp)}} {
			b.Run(kind+"/"+name, func(b *testing.B) {
				s := openOverlaid(b, append(opts, withSelf(), sandbox.WithWorkspace(b.TempDir(), rootfs.CopyOnWrite()))...)
				s.prints("touch file; mkdir directory", "")
				b.ResetTimer()
				s.prints(inRole(fmt.Sprintf("rename repeat %s %d", kind, b.N)), "ok")
			})
		}
	}
}
