package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// named returns the first path beneath dir that a message names after "kept".
func named(t *testing.T, messages, dir string) string {
	t.Helper()
	match := regexp.MustCompile(`kept.*?(` + regexp.QuoteMeta(dir) + `/[^\s';]+)`).FindStringSubmatch(messages)
	if match == nil {
		t.Fatalf("no path beneath %s in: %s", dir, messages)
	}
	return match[1]
}

func wantContent(t *testing.T, name, content string) {
	t.Helper()
	if data, err := os.ReadFile(name); string(data) != content {
		t.Errorf("%s holds %.100q (%v), want %q", name, data, err, content)
	}
}

func wantNames(t *testing.T, dir, names string) {
	t.Helper()
	var got []string
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		got = append(got, e.Name())
	}
	if strings.Join(got, " ") != names || err != nil {
		t.Errorf("%s holds %.200q (%v), want %q", dir, got, err, names)
	}
}

// paused is a `sandbox run` whose script has run, and whose command waits for its input to end.
type paused struct {
	*exec.Cmd
	t      *testing.T
	in     io.Closer
	rest   io.Reader // of standard error
	stderr bytes.Buffer
}

func (u *user) pause(script string, flags ...string) *paused {
	u.t.Helper()
	p := &paused{Cmd: u.command(append(append([]string{"run"}, flags...), "-c", script+"\necho paused >&2; cat")...), t: u.t}
	var err error
	p.in, err = p.StdinPipe()
	must(u.t, err)
	messages, w, err := os.Pipe()
	must(u.t, err)
	p.Stderr = w
	must(u.t, errors.Join(p.Start(), w.Close()))
	lines := bufio.NewReader(messages)
	for line := ""; line != "paused\n"; p.stderr.WriteString(line) {
		line, err = lines.ReadString('\n')
		if err != nil {
			u.t.Fatalf("%v: %s", err, &p.stderr)
		}
	}
	p.rest = lines
	u.t.Cleanup(func() { _ = messages.Close() })
	return p
}

func (p *paused) resume() { _ = p.in.Close() }

func (p *paused) finish() outcome {
	p.resume()
	_, _ = p.stderr.ReadFrom(p.rest)
	_ = p.Wait()
	return outcome{p.t, p.Args[1:], "", p.stderr.String(), shellStatus(p.ProcessState)}
}

// watch returns a function that waits for an event in dir.
func watch(t *testing.T, dir string, events uint32) (wait func()) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	must(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	_, err = unix.InotifyAddWatch(fd, dir, events)
	must(t, err)
	return func() {
		for {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 120_000)
			if n == 1 {
				return
			} else if !errors.Is(err, unix.EINTR) {
				t.Fatalf("nothing happened in %s: %v", dir, err)
			}
		}
	}
}

func TestKilledApplyLosesNoFile(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	const count = 3000
	u, state := projectWithFiles(t), imagetest.TempDir(t)
	for i := range count {
		u.write(fmt.Sprint("src/", i), fmt.Sprint(i))
	}
	p := u.pause("mv src lib", "--apply", "--state-dir", state)
	deletion := watch(t, u.dir+"/src", unix.IN_DELETE|unix.IN_MOVED_FROM)
	p.resume()
	deletion()
	_ = p.Process.Kill()
	p.finish()
	for i := range count {
		old, _ := os.ReadFile(fmt.Sprint(u.dir, "/src/", i))
		moved, _ := os.ReadFile(fmt.Sprint(u.dir, "/lib/", i))
		if string(old) != fmt.Sprint(i) && string(moved) != fmt.Sprint(i) {
			t.Fatalf("file %d is in neither place", i)
		}
	}
	u.run("--apply", "--state-dir", t.TempDir(), "-c", "ls; ls lib | wc -l").want(0).prints(fmt.Sprintln("edited\nlib\nremoved\n" + fmt.Sprint(count)))
	wantNames(t, u.dir, "edited lib removed")
}

// mountAt needs imagetest.InMountNamespace.
func mountAt(t *testing.T, dir, kind string, flags uintptr, options string) {
	must(t, syscall.Mount(dir, dir, kind, flags, options))
	t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
}

func TestApplyToAFullDiskChangesNothing(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	imagetest.InMountNamespace(t, func(t *testing.T) {
		u, state, disk := projectWithFiles(t), t.TempDir(), t.TempDir()+"/disk"
		testenv.Program(t, "mkfs.ext4")
		u.shell(`mkfs.ext4 -q -m 0 -N 4096 -b 1024 "$1" 8M`, disk).want(0)
		u.dir = t.TempDir()
		if out, err := exec.Command("mount", "-o", "loop", disk, u.dir).CombinedOutput(); err != nil {
			testenv.Lacks(t, "loop", string(out))
		}
		t.Cleanup(func() { must(t, syscall.Unmount(u.dir, syscall.MNT_DETACH)) })
		u.write("old", "precious\n")
		u.shell("head -c 40960 /dev/zero >room; cat /dev/zero >full; sync -f .; rm room; sync -f .")

		o := u.run("--apply", "--state-dir", state, "-c", `mv old z; for i in $(seq 1000); do : >$(printf %0200d $i); done`)
		o.want(exitFailed, "nothing was applied", "no space")
		wantNames(t, u.dir, "full lost+found old")
		u.shell(`rm full; sync -f .; git apply "$1"`, keptPatch(t, state)).want(0)
		u.wantFile("z", "precious\n")
	})
}

func TestSparseFileIsApplied(t *testing.T) {
	u := projectWithFiles(t)
	u.run("--apply", "-c", "echo work >work.txt; truncate -s 4T sparse").want(0).silent()
	u.wantFile("work.txt", "work\n")
	u.run("--apply", "-c", "stat -c %s sparse; echo end >>sparse").want(0).prints("4398046511104\n")
	u.run("--apply", "-c", "tail -c 4 sparse; rm sparse").want(0).prints("end\n")
	wantNames(t, u.dir, "edited removed work.txt")
}

func TestWorkIsKeptWhenItCannotBeDelivered(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	const deep = `mkdir -p $(printf 'd/%.0s' $(seq 600))`
	for name, c := range map[string]struct {
		script, flag string
		meanwhile    func(u *user)
		status       int
	}{
		"too deep":            {deep, "--apply", nil, exitFailed},
		"too deep for a diff": {deep, "--diff", nil, exitFailed},
		"workspace renamed":   {"", "--apply", func(u *user) { must(u.t, os.Rename(u.dir, u.dir+".moved")) }, exitFailed},
		"workspace replaced":  {"", "--apply", func(u *user) { u.shell(`mv "$PWD" "$PWD.moved"; mkdir "$PWD"`).want(0) }, exitFailed},
		"too big for a patch": {"truncate -s 17G sparse; trap 'exit 3' EXIT", "--apply", nil, 3},
	} {
		t.Run(name, func(t *testing.T) {
			u, state := projectWithFiles(t), imagetest.TempDir(t)
			p := u.pause("echo work >work.txt; "+c.script, c.flag, "--state-dir", state)
			if c.meanwhile != nil {
				c.meanwhile(u)
			}
			kept := named(t, p.finish().want(c.status).stderr, state)
			u.dir = t.TempDir()
			u.run("--apply", "--state-dir", state, "true").want(0) // which sweeps
			wantContent(t, kept+"/work.txt", "work\n")
			wantNames(t, state, filepath.Base(filepath.Dir(kept)))
		})
	}
}

func TestWorkIsKeptOnAFullStateDisk(t *testing.T) {
	testenv.Slow(t)
	imagetest.InMountNamespace(t, func(t *testing.T) {
		u, state := projectWithFiles(t), t.TempDir()
		mountAt(t, state, "tmpfs", 0, "size=16m")
		o := u.run("--apply", "--json", "--state-dir", state, "-c", "echo work >work.txt; head -c 10M /dev/urandom >big")
		kept := named(t, o.want(exitFailed, "no space").stderr, state)
		wantContent(t, kept+"/work.txt", "work\n")
		if j := decode[struct{ Kept []string }](o); len(j.Kept) != 1 || j.Kept[0] != kept {
			t.Errorf("kept is %q", j.Kept)
		}
	})
}

func TestWorkIsKeptWhenThePatchCannotBePrinted(t *testing.T) {
	u, state := projectWithFiles(t), imagetest.TempDir(t)
	o := u.shell(`"$0" run --diff --json --state-dir "$1" -c "$2" >/dev/full`, state, edits).want(exitFailed, "no space")
	wantContent(t, named(t, o.stderr, state)+"/added", "added\n")
	o = u.shell(`"$0" run --diff --state-dir "$1" -c "$2" >/dev/full`, state, edits).want(exitFailed, "no space")
	u.shell(`git apply "$1"`, named(t, o.stderr, state)).want(0)
	u.wantEdited(true)
}

func TestSignalStopsALongDiffAndKeepsTheWork(t *testing.T) {
	u, state := projectWithFiles(t), imagetest.TempDir(t)
	cmd := u.command("run", "--diff", "--state-dir", state, "-c", "echo work >work.txt; seq 100000 >a; truncate -s 4T sparse")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	patch, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	_, err = patch.Read(make([]byte, 1))
	must(t, errors.Join(err, cmd.Process.Signal(syscall.SIGTERM)))
	_ = cmd.Wait()
	if shellStatus(cmd.ProcessState) != 128+int(syscall.SIGTERM) {
		t.Errorf("%v: %s", cmd.ProcessState, &stderr)
	}
	wantContent(t, named(t, stderr.String(), state)+"/work.txt", "work\n")
}

func TestKilledRunKeepsItsWork(t *testing.T) {
	for script, want := range map[string]int{"echo work >work.txt": 1, "true": 0} {
		u, state := projectWithFiles(t), imagetest.TempDir(t)
		p := u.pause(script, "--apply", "--state-dir", state)
		must(t, p.Process.Kill())
		p.finish()
		u.run("--apply", "--state-dir", state, "true").want(0)
		kept, _ := filepath.Glob(state + "/sandbox-*.kept/workspace/work.txt")
		if all, _ := os.ReadDir(state); len(kept) != want || len(all) != want {
			t.Errorf("after %q: kept %q among %v", script, kept, all)
		}
	}
}

func TestApplyIsCheckedBeforeTheCommandRuns(t *testing.T) {
	projectWithFiles(t).run("--apply", "--ro", ".", "echo", "ran").want(exitFailed, "copy-on-write").prints("")
	t.Run("read-only disk", func(t *testing.T) {
		imagetest.InMountNamespace(t, func(t *testing.T) {
			u := projectWithFiles(t)
			mountAt(t, u.dir, "", syscall.MS_BIND, "")
			must(t, syscall.Mount("", u.dir, "", syscall.MS_BIND|syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
			u.run("--apply", "echo", "ran").want(exitFailed, "read-only file system").prints("")
		})
	})
}

func TestSaveIntoItsOwnImageIsRefusedFirst(t *testing.T) {
	u := projectWithFiles(t)
	u.write("root/bin/sh", "")
	u.run("--image", "./root", "--save", "root/out", "true").want(exitFailed, "--save", "inside the image")
	wantNames(t, u.dir+"/root", "bin")
}

func TestFileThatIsStillBeingWrittenIsNotApplied(t *testing.T) {
	u, state := projectWithFiles(t), t.TempDir()
	const writer = `exec 3>%s; echo first >&3; { sleep 100; echo rest >&3; } &`
	u.run("--apply", "--state-dir", state, "-c", fmt.Sprintf(writer, "edited")).want(exitFailed, `still writing "edited"`, "git apply")
	u.wantFile("edited", "old\n")
	u.run("--apply", "--state-dir", state, "-c", fmt.Sprintf(writer, "new.log")).want(0).silent()
	u.wantFile("new.log", "first\n")
	u.run("--apply", "--state-dir", state, "-c", fmt.Sprintf(writer, ">new.log")).want(0).silent()
	u.wantFile("new.log", "first\nfirst\n")
}

func TestCommitsMadeInsideAreKept(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	const commit = "echo z >>edited; git -c user.name=t -c user.email=t@example.test commit -qam inside"
	const branch = "git checkout -qb f; " + commit + "; git checkout -q -"
	for name, c := range map[string]struct{ setUp, dir, script string }{
		"on a branch":  {"", "", branch},
		"packed":       {"", "", branch + "; git gc -q"},
		"detached":     {"", "", "git checkout -q --detach; " + commit + "; git checkout -q -"},
		"stashed":      {"", "", "echo z >>edited; git -c user.name=t -c user.email=t@example.test stash -qm inside"},
		"in a clone":   {"", "", "git clone -q --no-local . copy; cd copy; " + branch},
		"in worktree":  {"git worktree add -q linked", "/linked", branch},
		"in submodule": {"git clone -q . .git/origin; git -c protocol.file.allow=always submodule add -q \"$PWD/.git/origin\" sub", "", "cd sub; " + branch},
		"with SHA-256": {"rm -rf .git; git init -q --object-format=sha256; git add .; git commit -qm first", "", branch},
	} {
		t.Run(name, func(t *testing.T) {
			u, state := projectWithFiles(t), t.TempDir()
			u.shell("set -e; git init -q; git add .; git commit -qm first\n" + c.setUp).want(0)
			u.dir += c.dir
			kept := named(t, u.run("--apply", "--state-dir", state, "-c", "set -e; "+c.script).want(0, "git fetch").stderr, state)
			u.wantFile("edited", "old\n")
			u.shell(`id=$(git --git-dir="$1" rev-list --all --reflog --grep=inside | head -n 1); git --git-dir="$1" show "$id:edited"`, kept).want(0).prints("old\nz\n")
			if ref := map[string]string{"on a branch": "heads/f", "detached": "last-commit", "in worktree": "last-commit"}[name]; ref != "" {
				u.shell(`git fetch -q "$1" '+refs/*:refs/sandbox/*'; git show "sandbox/$2:edited"`, kept, ref).want(0).prints("old\nz\n")
			}
		})
	}
}

func TestKeptRepositoryRunsNothing(t *testing.T) {
	u, state := projectWithFiles(t), t.TempDir()
	u.shell("git init -q; git add .; git commit -qm first").want(0)
	u.run("--apply", "--state-dir", state, "-c", "echo z >>edited; git add .; git status >/dev/null").want(0).silent()
	o := u.run("--apply", "--state-dir", state, "-c", "git branch b; git config core.fsmonitor planted; mkdir -p .git/hooks; echo planted >.git/hooks/post-commit")
	kept := named(t, o.want(0).stderr, state)
	u.shell(`grep -r planted "$1"`, kept).want(1)
	wantContent(t, kept+".left-out/hooks/post-commit", "planted\n")
}

func TestEveryStashAndDetachedCommitIsFetched(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	u, state := projectWithFiles(t), t.TempDir()
	u.shell("git init -q; git config user.name t; git config user.email t@example.test; git add .; git commit -qm first").want(0)
	o := u.run("--apply", "--state-dir", state, "-c", `set -e; for i in 1 2; do
		echo $i >edited; git stash -qm stash$i
		git checkout -q --detach; echo $i >edited; git commit -qam detached$i; git checkout -q -; done`).want(0)
	u.shell(`git fetch -q "$1" '+refs/*:refs/sandbox/*'; git log --all --format=%s | grep -oE '(stash|detached)[12]' | sort`, named(t, o.stderr, state)).
		prints("detached1\ndetached2\nstash1\nstash2\n")
}

func TestAdvisedGitApplyWorksFromAnywhere(t *testing.T) {
	testenv.Slow(t)
	for _, c := range []struct{ setUp, from, workspace string }{{"git init -q", "sub dir", "."}, {"git init -q", ".", "sub dir"}, {"", ".", "sub dir"}} {
		u := projectWithFiles(t)
		u.shell(c.setUp).want(0)
		file := u.write("sub dir/f", "old\n")
		u.dir = filepath.Join(u.dir, c.from)
		o := u.run("--apply", "-w", c.workspace, "--state-dir", t.TempDir(), "-c", "echo new >f; false").want(1)
		_, advice, _ := strings.Cut(o.stderr, "are kept: ")
		u.shell(advice).want(0)
		wantContent(t, file, "new\n")
	}
}

// Git follows a file called .git, and reads settings, in whatever it is told to fetch from.
func TestKeptRepositoryLeadsNowhereElse(t *testing.T) {
	u, state := projectWithFiles(t), t.TempDir()
	u.shell("git init -q; git add .; git commit -qm first").want(0)
	o := u.run("--apply", "--state-dir", state, "-c", `for d in modules/a/objects/pack modules/b modules/b/.git modules/c/refs; do
		mkdir -p .git/$d/refs/heads; git rev-parse HEAD >.git/$d/refs/heads/x
		for f in .git commondir config; do echo planted >.git/$d/$f; done; done 2>/dev/null; true`).want(0)
	for _, advice := range regexp.MustCompile(`git fetch (\S+)`).FindAllStringSubmatch(o.stderr, -1) {
		u.shell(`cd "$1" && test ! -e .git && test ! -e commondir && ! grep planted config`, advice[1]).want(0)
	}
	named(t, o.stderr, state)
}

func TestFileAtAHiddenPathIsKept(t *testing.T) {
	u, state := projectWithFiles(t), t.TempDir()
	o := u.run("--apply", "--state-dir", state, "-c", "echo KEY=1 >.env").want(0, `".env"`)
	u.wantFile(".env", "")
	wantContent(t, named(t, o.stderr, state)+"/.env", "KEY=1\n")
}

func TestImageThatIsNotSavedIsKept(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	u, state, saved := projectWithFiles(t), imagetest.TempDir(t), imagetest.TempDir(t)
	u.env = append(u.env, "XDG_CACHE_HOME="+imagetest.TempDir(t))
	registry := imagetest.Registry(t, nil)
	ref := imagetest.Push(t, registry, "tools:1", imagetest.Image(t, v1.Config{Env: []string{"PATH=/bin"}}, imagetest.Tar(t, imagetest.Busybox(t)...)))
	flags := []string{"--image", ref, "--save", saved, "--state-dir", state}

	o := u.run(append(flags, "-c", "echo work >/installed; false")...).want(1, "no image was saved")
	wantContent(t, named(t, o.stderr, state)+"/installed", "work\n")

	p := u.pause("echo more >/installed", flags...)
	u.write(saved+"/taken meanwhile", "x")
	wantContent(t, named(t, p.finish().want(exitFailed).stderr, state)+"/installed", "more\n")
}
