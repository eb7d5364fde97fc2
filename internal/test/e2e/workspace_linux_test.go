package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// repositories makes a clone, a linked worktree of it, and a submodule in it.
func repositories(t *testing.T) string {
	testenv.Program(t, "git")
	dir := makeTree(t, map[string]string{"clone/f": "1\n", "library/l": "1\n"})
	onHost(t, dir, `
		for r in library clone; do git -C $r init -q; git -C $r add .; git -C $r commit -qm first; done
		git -C clone worktree add -q ../linked
		git -C clone -c protocol.file.allow=always submodule add -q ../library vendor/lib
		git -C clone commit -qm second`)
	return dir
}

const commit = `git -c user.name=t -c user.email=t@example.test commit -q --allow-empty -m inside`

func TestGitWorksAndStaysReadOnly(t *testing.T) {
	testenv.Slow(t)
	dir := repositories(t)
	for _, name := range []string{"clone", "linked", "clone/vendor/lib"} {
		t.Run(name, func(t *testing.T) {
			work := dir + "/" + name
			sb := newSandbox(t, sandbox.WithWorkspace(work))
			output(t, sb, `git status && git log && git diff`)
			for _, script := range []string{commit, `mv .git g`, `rm -rf .git`, `touch "$(git rev-parse --git-common-dir)/hooks/x"`} {
				wantRefused(t, sb, script)
			}
			output(t, newSandbox(t, sandbox.WithWorkspace(work), sandbox.Without(sandbox.Namespaces)), `git status && git log && git diff`)

			head := onHost(t, work, `git rev-parse HEAD`)
			output(t, newSandbox(t, sandbox.WithWorkspace(work, rootfs.CopyOnWrite())), commit)
			if onHost(t, work, `git rev-parse HEAD`) != head {
				t.Error("a copy-on-write commit reached the host")
			}
			output(t, newSandbox(t, sandbox.WithWorkspace(work, rootfs.WritableGit())), commit)
			if onHost(t, work, `git log -1 --format=%s`) != "inside" {
				t.Error("the commit is not on the host")
			}
		})
	}
	t.Run("any writable grant, and its submodules", func(t *testing.T) {
		sb := newSandbox(t, sandbox.WithReadWrite(dir+"/clone"))
		for _, script := range []string{`touch .git/hooks/x`, `mv .git g`, `rm vendor/lib/.git`, `mv vendor v`, `mv vendor/lib vendor/l`} {
			wantRefused(t, sb, `cd "$1" && `+script, dir+"/clone")
		}
		output(t, sb, `touch "$1/new" "$1/vendor/lib/new"`, dir+"/clone")
	})
}

func TestPlantedContentWidensNothing(t *testing.T) {
	testenv.Slow(t)
	dir := repositories(t)
	addFiles(t, dir, map[string]string{"secret/key": "hunter2", "clone/.git/key": "hunter2"})
	for name, files := range map[string]map[string]string{
		".env link":               {".env": "->" + dir + "/secret/key"},
		".git link":               {".git": "->" + dir + "/clone/.git"},
		".git file":               {".git": "gitdir: " + dir + "/clone/.git"},
		"another's worktree":      {".git": "gitdir: " + dir + "/clone/.git/worktrees/linked"},
		"another's submodule":     {".git": "gitdir: " + dir + "/clone/.git/modules/vendor/lib"},
		"a worktree that is fake": {".git": "gitdir: w/worktrees/x", "w/worktrees/x/gitdir": "../../../.git", "w/worktrees/x/commondir": dir + "/clone/.git"},
		"a submodule that is out": {".git/config": "", ".gitmodules": "[submodule \"s\"]\npath = s\n", "s": "->" + dir + "/clone"},
	} {
		t.Run(name, func(t *testing.T) {
			sb := newSandbox(t, sandbox.WithWorkspace(makeTree(t, files), rootfs.WritableGit()))
			wantOutput(t, sb, "", `cat .env .git/key 2>/dev/null; ls "$1" 2>/dev/null; true`, dir)
		})
	}
	t.Run("a grant through a link", func(t *testing.T) {
		work := makeTree(t, map[string]string{"data/": ""})
		sb := newSandbox(t, sandbox.WithWorkspace(work), sandbox.WithReadOnly(work+"/data"))
		onHost(t, work, `rmdir data && ln -s "$1" data`, dir+"/secret")
		if _, err := sb.Run(t.Context(), sandbox.Command("true")); err == nil || !strings.Contains(err.Error(), "link "+work+"/data") {
			t.Errorf("got %v", err)
		}
	})
	t.Run("a FIFO", func(t *testing.T) {
		work := t.TempDir()
		onHost(t, work, `mkdir .git && mkfifo .git/config .gitmodules .env`)
		output(t, newSandbox(t, sandbox.WithWorkspace(work)), `true`)
	})
}

func TestCredentialsStayOut(t *testing.T) {
	home := makeTree(t, map[string]string{
		".ssh/id": "hunter2", ".ssh/known_hosts": "hosts", ".aws": "->dotfiles/aws", "dotfiles/aws/credentials": "hunter2", ".netrc": "hunter2",
		"work/.env": "hunter2", "work/.env.local": "->conf/local", "work/conf/local": "hunter2", "work/.env.example": "example",
		"work/.git/config": "[remote \"origin\"]\n\turl = https://me:hunter2@example.test/r\n[http]\n\textraheader = AUTHORIZATION: hunter2\n",
	})
	t.Setenv("HOME", home)
	const search = `grep -rls hunter2 "$1" . | wc -l`
	if found := onHost(t, home+"/work", search, home); found == "0" {
		t.Fatal("the search finds nothing even outside")
	}
	for name, opts := range map[string][]rootfs.WorkspaceOption{
		"real": nil, "writable git": {rootfs.WritableGit()}, "copy-on-write": {rootfs.CopyOnWrite()}, "moved": {rootfs.At("/app")},
	} {
		t.Run(name, func(t *testing.T) {
			sb := newSandbox(t, sandbox.WithWorkspace(home+"/work", opts...), sandbox.WithReadOnly("~", "~/.ssh/known_hosts"))
			wantOutput(t, sb, "0", search, home)
			wantOutput(t, sb, "examplehosts\turl = https://example.test/r", `cat .env.example "$1/.ssh/known_hosts"; grep url .git/config`, home)
			for _, script := range []string{`mv .env e`, `ln .env e`, `echo x >.env`} {
				wantRefused(t, sb, script)
			}
		})
	}
	t.Run("granted by their own paths", func(t *testing.T) {
		sb := newSandbox(t, sandbox.WithWorkspace(home+"/work"), sandbox.WithReadOnly("~/.ssh", home+"/work/.env"))
		wantOutput(t, sb, "hunter2hunter2", `cat ~/.ssh/id .env`)
	})
	t.Run("without namespaces the loss is reported", func(t *testing.T) {
		sb := newSandbox(t, sandbox.WithWorkspace(home+"/work"), sandbox.Without(sandbox.Namespaces))
		gaps := strings.Join(sb.Report().Layer(sandbox.Namespaces).Gaps, "\n")
		if !strings.Contains(gaps, home+"/work/.env") || !strings.Contains(gaps, home+"/work/.git") {
			t.Errorf("gaps:\n%s", gaps)
		}
	})
}

func TestMostSpecificGrantWins(t *testing.T) {
	testenv.Slow(t)
	dir := makeTree(t, map[string]string{"a/b/hidden/secret": "s", "a/b/hidden/ro/file": "r", "a/b/hidden/ro/rw/": ""})
	hidden := dir + "/a/b/hidden"
	grants := []sandbox.Option{sandbox.WithHidden(hidden), sandbox.WithReadOnly(hidden + "/ro"), sandbox.WithReadWrite(hidden + "/ro/rw")}
	for i, order := range [][3]int{{0, 1, 2}, {2, 1, 0}, {1, 2, 0}, {2, 0, 1}} {
		opts := []sandbox.Option{grants[order[0]], grants[order[1]], grants[order[2]]}
		if i%2 == 0 {
			opts = append(opts, sandbox.WithWorkspace(dir))
		}
		sb := newSandbox(t, opts...)
		wantOutput(t, sb, "ro\nr", `cd "$1" && ls -A && cat ro/file && touch ro/rw/new`, hidden)
		for _, script := range []string{`cat secret`, `touch new`, `touch ro/new`, `echo >ro/file`, `chmod 777 ro`, `mv ../hidden ../h`} {
			wantRefused(t, sb, `cd "$1" && `+script, hidden)
		}
		if i%2 == 0 {
			wantRefused(t, sb, `mv a/b a/c || mv a z`)
		}
	}
	if _, err := os.Stat(hidden + "/ro/rw/new"); err != nil {
		t.Error(err)
	}
}

func TestOddPaths(t *testing.T) {
	name := "a b,c:d\\e\nf é=$(x)"
	dir := makeTree(t, map[string]string{name + "/" + name + "/f": "ro", name + "/" + name + ".secret": "s"}) + "/" + name
	for _, opts := range [][]rootfs.WorkspaceOption{nil, {rootfs.CopyOnWrite()}, {rootfs.At("/" + name)}} {
		stateDir := makeTree(t, map[string]string{name + "/": ""}) + "/" + name
		sb := newSandbox(t, sandbox.WithWorkspace(dir, opts...), sandbox.WithStateDir(stateDir),
			sandbox.WithReadOnly(dir+"/"+name), sandbox.WithHidden(dir+"/"+name+".secret"))
		wantOutput(t, sb, "ro", `cat "$1/f" "$1.secret" && touch new && ! touch "$1/new" 2>/dev/null`, name)
	}
}

func TestGrantsInUnusualPlaces(t *testing.T) {
	dir := makeTree(t, map[string]string{"real/f": "through", "one": "->two", "two": "->real"})
	wantOutput(t, newSandbox(t, sandbox.WithReadOnly(dir+"/one")), "through", `cat "$1/one/f"`, dir)

	sb := newSandbox(t, sandbox.WithReadOnly("/"), sandbox.WithHidden("/usr/share"))
	wantOutput(t, sb, "", `test -d /var/lib && touch ~/x /tmp/x && ls -A /usr/share && ls -A /var/tmp`)
	wantRefused(t, sb, `touch /var/lib/x`)

	wantOutput(t, newSandbox(t, sandbox.WithReadWrite("/tmp")), "", `test -d "$1" && touch ~/x`, "/tmp")
}

func TestNoMountPointIsMadeOnTheHost(t *testing.T) {
	outer := makeTree(t, nil)
	sb := newSandbox(t, sandbox.WithReadWrite(outer), sandbox.WithWorkspace(t.TempDir(), rootfs.At(outer+"/app")))
	if _, err := sb.Run(t.Context(), sandbox.Command("true")); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), outer+"/app") {
		t.Errorf("got %v", err)
	}
	if left, _ := os.ReadDir(outer); len(left) > 0 {
		t.Errorf("made %v", left)
	}
}

func TestPoolShowsNoStaleFiles(t *testing.T) {
	dir := makeTree(t, map[string]string{"work/f": "old"})
	sb := newSandbox(t, sandbox.WithWorkspace(dir+"/work"), sandbox.WithPool(2))
	wantOutput(t, sb, "old", `cat f`)
	onHost(t, dir, `mv work gone && mkdir work && echo new >work/f && echo hunter2 >work/.env`)
	wantOutput(t, sb, "new", `cat f .env`)
}

func TestManyGrants(t *testing.T) {
	testenv.Slow(t)
	files := map[string]string{}
	for i := range 600 {
		files[fmt.Sprintf("%d/f", i)] = "x"
	}
	dir := makeTree(t, files)
	var paths []string
	for i := range len(files) {
		paths = append(paths, fmt.Sprintf("%s/%d", dir, i))
	}
	wantOutput(t, newSandbox(t, sandbox.WithReadOnly(paths...)), "600", `cat "$1"/*/f | wc -c`, dir)
}

func TestRootCallerIsNobodyOnTheHost(t *testing.T) {
	testenv.Root(t)
	for _, owner := range []int{0, 1234} {
		// The workspace is inside a directory that only root may enter.
		dir := makeTree(t, map[string]string{"work/theirs": ""}) + "/work"
		onHost(t, dir, `chmod 700 .. && chown -R $1:$1 .`, fmt.Sprint(owner))
		s := openSession(t, newSandbox(t, sandbox.WithWorkspace(dir)))
		mark := marker()
		output(t, s, `echo more >>theirs && touch mine && { sleep $1 & }`, mark)
		if info, err := os.Stat(dir + "/mine"); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != owner {
			t.Errorf("a new file: %v, %v", info, err)
		}
		eventually(t, "the command shows", func() bool { return len(hostProcesses(mark)) > 0 })
		for line := range strings.Lines(hostFile("/proc/" + hostProcesses(mark)[0] + "/status")) {
			if name, ids, _ := strings.Cut(line, ":"); (name == "Uid" || name == "Gid" || name == "Groups") && strings.Contains(ids, "\t0") {
				t.Errorf("on the host: %s", line)
			}
		}
		wantRefused(t, s, `cat /etc/shadow`)
	}
	wantRefused(t, newSandbox(t, sandbox.Without(sandbox.Namespaces)), `cat /etc/shadow`)
}

func init() {
	roles["make set-id"] = func(args []string) error {
		const mode = 0o6755
		switch args[0] {
		case "open":
			_, err := syscall.Open("open", syscall.O_CREAT|syscall.O_WRONLY, mode)
			return err
		case "mknod":
			return syscall.Mknod("mknod", syscall.S_IFREG|mode, 0)
		}
		return errors.Join(os.WriteFile("chmod", nil, 0o755), syscall.Chmod("chmod", mode))
	}
}

func TestRootCallerLeavesNoSetIDFile(t *testing.T) {
	testenv.Root(t)
	for _, how := range []string{"chmod", "open", "mknod"} {
		for _, guarded := range []bool{false, true} {
			dir := t.TempDir()
			opts := []sandbox.Option{sandbox.WithWorkspace(dir), withSelf()}
			if !guarded {
				opts = append(opts, sandbox.Without(sandbox.Seccomp))
			}
			runCmd(t, newSandbox(t, opts...), role("make set-id", how))
			info, err := os.Stat(dir + "/" + how)
			if setID := err == nil && info.Mode()&fs.ModeSetuid != 0; setID == guarded {
				t.Errorf("%s with seccomp %v: set-id %v", how, guarded, setID)
			}
		}
	}
}

func TestFileCallsHaveACommandsRights(t *testing.T) {
	secret := makeTree(t, map[string]string{"key": "hunter2", "ro/f": "r"})
	for _, m := range modes[:2] {
		t.Run(m.name, func(t *testing.T) {
			dir := makeTree(t, map[string]string{"out": "->" + secret + "/key", "mem": "->/proc/self/mem", "socket": "->/proc/self/fd/3"})
			s := openSession(t, newSandbox(t, append(m.opts, sandbox.WithWorkspace(dir), sandbox.WithReadOnly(secret+"/ro"))...))
			for _, name := range []string{"out", "mem", "socket", secret + "/key", "/etc/shadow"} {
				if data, err := s.ReadFile(t.Context(), name); err == nil {
					t.Errorf("read %s: %q", name, data)
				}
			}
			if data, err := s.ReadFile(t.Context(), secret+"/ro/f"); string(data) != "r" {
				t.Errorf("a read-only file: %v", err)
			}
			for _, name := range []string{secret + "/ro/f", secret + "/ro/d/new", "/usr/new", "mem"} {
				if err := s.WriteFile(t.Context(), name, []byte("x"), 0o644); err == nil {
					t.Errorf("wrote %s", name)
				}
			}
			_ = s.WriteFile(t.Context(), "out", []byte("x"), 0o644) // may land in the private /tmp
			if hostFile(secret+"/key") != "hunter2" {
				t.Error("a write followed a link out")
			}
		})
	}
}
