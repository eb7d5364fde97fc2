package e2e

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// eachRoot runs test on the host's system directories, and in an image.
func eachRoot(t *testing.T, test func(t *testing.T, root sandbox.Option)) {
	t.Run("host", func(t *testing.T) { test(t, sandbox.WithEnv()) })
	t.Run("image", func(t *testing.T) {
		dir := it.TempDir(t)
		it.WriteRoot(t, dir)
		test(t, sandbox.WithOverlay(rootfs.Dir(dir)))
	})
}

func TestMountsHaveTheirOwnPathsAndRights(t *testing.T) {
	eachRoot(t, func(t *testing.T, root sandbox.Option) {
		dir := makeTree(t, map[string]string{"a,b:c/f": "text", "a,b:c/sub/g": "", "conf": "set"})
		data, ro := dir+"/a,b:c", rootfs.ReadOnly()
		s := openOverlaid(t, root, sandbox.WithMount(data, "/data"), sandbox.WithMount(data, "/deep/er/copy", ro),
			sandbox.WithMount(dir+"/conf", "/srv/app.conf"), sandbox.WithMount(dir+"/conf", "/data/sub/g", ro),
			sandbox.WithMount("", "/mem", rootfs.Tmpfs(64<<10)), sandbox.WithMount(data, "/mem/in", ro), sandbox.WithMount("", "/tmp", rootfs.Tmpfs(1<<20)))
		s.prints("echo new >/data/new; echo more >>/srv/app.conf; cat /deep/er/copy/new /data/sub/g /mem/in/f", "new setmore text")
		s.prints("head -c 60000 /dev/zero >/mem/f; head -c 500000 /dev/zero >/tmp/f; stat -c %a /mem", "1777")
		for _, script := range []string{
			"echo >/deep/er/copy/f", "echo >/data/sub/g", "mv /data/sub /data/moved", "ls " + dir, "head -c 9000 /dev/zero >/mem/g",
			"head -c 600000 /dev/zero >/tmp/g", "for i in $(seq 100); do touch /mem/$i || exit; done",
		} {
			wantRefused(t, s, script)
		}
		if got := hostFile(data+"/new") + hostFile(dir+"/conf"); got != "new\nsetmore\n" {
			t.Errorf("on the host: %q", got)
		}
	})
}

func TestMountsKeepTheProtectionsOfGrants(t *testing.T) {
	eachRoot(t, func(t *testing.T, root sandbox.Option) {
		home := makeTree(t, map[string]string{
			".ssh/id": "hunter2", "a.key": "hunter2", "by-source": "hunter2", "by-target": "hunter2", "open": "text", "kept/f": "",
			".git/config": "[remote \"o\"]\nurl = https://me:hunter2@example.test\n", ".git/hooks/": "", "w/.env": "hunter2", "w/.git/HEAD": "", "w/sub/f": "",
		})
		t.Setenv("HOME", home)
		opts := options{
			root, sandbox.WithMount(home, "/m"), sandbox.WithHidden("*.key", home+"/by-source", "/m/by-target"), sandbox.WithReadOnly(home + "/kept"),
			sandbox.WithWorkspace(home+"/w", rootfs.CopyOnWrite()), sandbox.WithMount(home+"/w/sub", "/sub", rootfs.ReadOnly()), sandbox.WithMount(home+"/w/.env", "/env"),
		}
		s := openOverlaid(t, opts...)
		s.prints("grep -rl hunter2 /m . || true; cat /m/open; echo >sub/f; echo; cat /env", "text hunter2")
		for _, script := range []string{"echo >/m/.git/hooks/x", "mv /m/.git /m/g", "echo >/m/w/.git/HEAD", "mv /m/w /m/x", "echo >/m/kept/f", "echo >/sub/f"} {
			wantRefused(t, s, script)
		}
		if warnings := s.sb.Report().Warnings; slices.ContainsFunc(warnings, func(w string) bool { return strings.Contains(w, "matches nothing") }) {
			t.Errorf("warnings: %q", warnings)
		}
		res := runScript(t, s, "touch /m/.git/hooks/x")
		if len(res.Denials) != 1 {
			t.Fatalf("denials: %v", res.Denials)
		}
		wantOutput(t, newSandbox(t, append(opts, evalOption(t, res.Denials[0].Option))...), "", "touch /m/.git/hooks/x")
	})
}

func TestMountsThatCannotWork(t *testing.T) {
	dir := makeTree(t, map[string]string{"w/link": "->../other", "w/file": "", "other/f": ""})
	mount, work, tmpfs := sandbox.WithMount, sandbox.WithWorkspace(dir+"/w"), rootfs.Tmpfs(1<<20)
	for _, c := range []struct {
		want string
		opts options
	}{
		{"absolute", options{mount(dir, "data")}},
		{"absolute", options{mount(dir, "/a/..")}},
		{"NUL", options{mount(dir, "/a\x00")}},
		{"no such file", options{mount(dir+"/missing", "/a")}},
		{"empty", options{mount("", "/a")}},
		{"no source", options{mount(dir, "/a", tmpfs)}},
		{"under 4 KiB", options{mount("", "/a", rootfs.Tmpfs(0))}},
		{"host's root", options{mount("/", "/a")}},
		{"its own", options{mount(dir, "/proc/sys")}},
		{"its own", options{mount("/proc", "/a")}},
		{"already", options{mount(dir, "/a"), mount("", "/a/", tmpfs)}},
		{"already", options{work, mount(dir+"/other", dir+"/w")}},
		{"create " + dir + "/w/new", options{work, mount("", dir+"/w/new", tmpfs)}},
		{"symlink", options{work, mount("", dir+"/w/link", tmpfs)}},
		{"both be directories", options{work, mount("", dir+"/w/file", tmpfs)}},
		{"both be directories", options{mount(dir+"/w/file", "/tmp")}},
		{"beneath a file", options{mount(dir, "/etc/hosts/x")}},
		{"would cover " + dir + "/w", options{work, mount(dir+"/other", dir)}},
		{"planted", options{work, mount(dir+"/w/link", "/a")}},
		{"planted", options{mount(dir+"/w", "/a"), mount(dir+"/w/link", "/b")}},
		{"planted", options{mount(dir+"/w", "/a"), sandbox.WithReadOnly(dir + "/w/link")}},
		{"hidden", options{mount(dir+"/other", "/a"), sandbox.WithHidden(dir + "/other")}},
		{"needs namespaces", options{mount(dir, "/a"), sandbox.Without(sandbox.Namespaces)}},
		{"disabled", options{mount("", "/a", tmpfs), sandbox.Disabled()}},
	} {
		if _, err := sandbox.New(c.opts...); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}

func TestMountsOutlastACheckpointAndStayOutOfASavedImage(t *testing.T) {
	testenv.Slow(t)
	dir, data := it.TempDir(t), makeTree(t, map[string]string{"f": ""})
	it.WriteRoot(t, dir)
	for _, script := range []string{"echo kept >/mem/f", "echo kept >>/etc/hosts"} {
		s := openOverlaid(t, sandbox.WithOverlay(rootfs.Dir(dir)), sandbox.WithDockerCompat(),
			sandbox.WithMount(data, "/var/cache/app"), sandbox.WithMount("", "/mem", rootfs.Tmpfs(1<<20)))
		s.prints("touch /new; "+script, "")
		checkpoint, err := s.Checkpoint(t.Context())
		it.Must(t, errors.Join(err, checkpoint.Close()))
		s.prints("grep -hs kept /mem/f /etc/hosts || true", "kept")
		saved, err := s.Save(t.Context(), it.TempDir(t)+"/saved")
		it.Must(t, err)
		after := openOverlaid(t, sandbox.WithOverlay(saved))
		after.prints("ls /new; grep kept /etc/hosts || true", "/new")
		for _, name := range []string{"/mem", "/var", "/etc/hostname"} {
			if _, err := after.Stat(t.Context(), name); !errors.Is(err, os.ErrNotExist) {
				t.Errorf("the saved image has %s: %v", name, err)
			}
		}
	}
}
