package e2e

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/rootfs/oci"
)

// pulledImage pushes busybox and further layers to a registry, and pulls that.
func pulledImage(t *testing.T, config v1.Config, layers ...[]it.Entry) (rootfs.Image, oci.Option) {
	t.Helper()
	tars := [][]byte{it.Tar(t, it.Busybox(t)...)}
	for _, l := range layers {
		tars = append(tars, it.Tar(t, l...))
	}
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	store, registry := oci.WithStore(it.TempDir(t)), it.Registry(t, nil)
	defer registry.Close()
	img, err := oci.Open(t.Context(), it.Push(t, registry, "test", it.Image(t, config, tars...)), store)
	it.Must(t, err)
	return img, store
}

// overlaid is an open session that has an overlay.
type overlaid struct {
	*sandbox.Session
	t  testing.TB
	sb *sandbox.Sandbox
}

func openOverlaid(t testing.TB, opts ...sandbox.Option) overlaid {
	t.Helper()
	sb := newSandbox(t, opts...)
	return overlaid{openSession(t, sb), t, sb}
}

func (s overlaid) shut() { it.Must(s.t, errors.Join(s.Close(), s.sb.Close())) }

// prints checks that a script succeeds and prints want, ignoring differences in
// white space.
func (s overlaid) prints(script, want string) {
	s.t.Helper()
	res := runScript(s.t, s, "set -e; "+script)
	if got := strings.Join(strings.Fields(string(res.Stdout)), " "); res.ExitCode != 0 || got != want {
		s.t.Errorf("%s\nexit %d, printed %q, want %q\n%s", script, res.ExitCode, got, want, res.Stderr)
	}
}

func manyIDs() bool { return ids.For(0, 0, true).Kind != ids.Single }

func TestImageLayers(t *testing.T) {
	testenv.Slow(t)
	it.EachCaller(t, func(t *testing.T) {
		layers := [][]it.Entry{
			{it.File("d/old", ""), it.File("gone", ""), it.File("a", "first"), it.Link("b", "a")},
			{it.File("d/.wh..wh..opq", ""), it.File("d/new", ""), it.File(".wh.gone", ""), it.File("a", "second")},
			{it.Dir("ro").WithMode(0o555), it.File("ro/closed", "").WithMode(0), it.Dir("shut").WithMode(0), it.File("shut/f", "")},
		}
		for i := len(layers) + 1; i < 120; i++ {
			layers = append(layers, []it.Entry{it.File("top", fmt.Sprint(i+1))})
		}
		img, store := pulledImage(t, v1.Config{}, layers...)
		s := openOverlaid(t, sandbox.WithOverlay(img))
		s.prints("ls -A /d; test ! -e /gone; cat /a; echo; cat /b; echo; cat /top", "new second first 120")
		s.prints("stat -c %a /ro /ro/closed /shut", "555 0 0")

		if removed, err := oci.Prune(t.Context(), 0, store); err != nil || len(removed) != 0 {
			t.Errorf("pruned an image in use: %v, %v", removed, err)
		}
		s.shut()
		if removed, err := oci.Prune(t.Context(), 0, store); err != nil || len(removed) != 1 {
			t.Errorf("after Close, pruned %v, %v", removed, err)
		}
	})
}

func TestImageWritesAreThrownAway(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		img, _ := pulledImage(t, v1.Config{}, []it.Entry{it.File("etc/motd", "image")})
		state := it.TempDir(t) + "/a b,c:d\\e"
		for range 2 {
			s := openOverlaid(t, sandbox.WithOverlay(img), sandbox.WithStateDir(state))
			s.prints("cat /etc/motd; test ! -e /new; echo x >/etc/motd; mkdir -p /new/d; chmod 0 /new/d /new; rm /bin/ls", "image")
			s.shut()
			if left, err := os.ReadDir(state); err != nil || len(left) > 0 {
				t.Errorf("left in the state directory: %v, %v", left, err)
			}
		}
	})
}

func TestImageConfiguration(t *testing.T) {
	testenv.Slow(t)
	it.EachCaller(t, func(t *testing.T) {
		img, _ := pulledImage(t, v1.Config{Env: []string{"PATH=/bin", "A=image", "B=image"}, User: "app", WorkingDir: "/not/there"})
		s := openOverlaid(t, sandbox.WithOverlay(img), sandbox.WithEnv("B=own"))
		s.prints("echo $PATH $A $B $HOME; pwd; id -u; id -gn; touch ~/f; stat -c %U ~/f", "/bin image own /home/app /not/there 1000 app app")
		if manyIDs() {
			s.prints("id -Gn; stat -c %U /etc; if touch /etc/f 2>/dev/null; then echo wrote; fi", "app staff root")
		}
		s = openOverlaid(t, sandbox.WithOverlay(img), sandbox.WithUser("root"))
		s.prints("id -u; echo $HOME; touch /etc/f", "0 /root")

		if _, err := sandbox.New(sandbox.WithOverlay(img), sandbox.WithUser("ghost")); err == nil || !strings.Contains(err.Error(), "ghost") {
			t.Errorf("an unknown user: %v", err)
		}
	})
}

func TestImageChown(t *testing.T) {
	testenv.Slow(t)
	it.EachCaller(t, func(t *testing.T) {
		img, _ := pulledImage(t, v1.Config{})
		s := openOverlaid(t, sandbox.WithOverlay(img))
		report := s.sb.Report().String()
		if strings.Contains(report, "only one id") == manyIDs() {
			t.Errorf("with many ids %v, the report is:\n%s", manyIDs(), report)
		}
		want := map[bool]string{true: "42:42 1000:1000", false: "0:0 0:0"}[manyIDs()]
		s.prints("touch /f; chown 42:42 /f || true; stat -c %u:%g /f /home/app", want)
	})
}

func TestImageFromADirectory(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		dir, outside := it.TempDir(t), t.TempDir()
		it.Must(t, errors.Join(os.Mkdir(dir+"/bin", 0o755), os.WriteFile(dir+"/bin/sh", []byte(it.Busybox(t)[0].Content), 0o755),
			os.Symlink(outside, dir+"/etc"), os.Symlink(outside, dir+"/var")))
		s := openOverlaid(t, sandbox.WithOverlay(rootfs.Dir(dir)), sandbox.WithWorkspace(t.TempDir()))
		s.prints("echo x >/f; echo x >/tmp/f; echo x >f; pwd", "/workspace")
		in, _ := os.ReadDir(dir)
		if out, _ := os.ReadDir(outside); len(in) != 3 || len(out) != 0 {
			t.Errorf("the directory holds %v, and its links' target %v", in, out)
		}
	})
	if _, err := sandbox.New(sandbox.WithOverlay(rootfs.Image{})); err == nil {
		t.Error("took the zero Image")
	}
}

func TestImageSave(t *testing.T) {
	testenv.Slow(t)
	it.EachCaller(t, func(t *testing.T) {
		img, store := pulledImage(t, v1.Config{Env: []string{"A=1"}},
			[]it.Entry{it.File("d/old", ""), it.File("gone", ""), it.File("app/f", "image"), it.File("theirs", "").WithOwner(7, 8)})
		s := openOverlaid(t, sandbox.WithOverlay(img), sandbox.WithWorkspace("/app", rootfs.InImage()), sandbox.WithReadOnly(it.TempDir(t)))
		s.prints(`rm -r /d /gone; mkdir /d; echo new >/d/new; ln /d/new /d/same; ln -s /d /link; echo edited >/app/f; echo home >~/f
			mkdir /shut; echo x >/shut/f; chown 42:43 /shut/f || true; chmod 4711 /shut/f || true; chmod 0 /shut; echo x >>/theirs || true`, "")
		dir := it.TempDir(t) + "/saved"
		_, err := s.Save(t.Context(), dir)
		it.Must(t, err)
		s.prints("touch /later", "")
		s.shut()
		_, err = oci.Prune(t.Context(), 0, store)
		it.Must(t, err)

		s = openOverlaid(t, sandbox.WithOverlay(rootfs.Dir(dir)))
		s.prints("echo $A; ls /link/; stat -c %h /d/new; cat /app/f ~/f; stat -c %a /shut; test ! -e /gone; test ! -e /later", "1 new same 2 edited home 0")
		if manyIDs() {
			s.prints("stat -c %u:%g /shut/f /theirs; stat -c %a /shut/f", "42:43 7:8 4711")
		}
		tree, err := image.Dir(dir).Open(t.Context())
		it.Must(t, err)
		defer tree.Close()
		if top, err := tree.ReadDir("/"); fmt.Sprint(top) != "[app bin d etc home link root shut theirs tmp]" {
			t.Errorf("saved %s, %v", top, err)
		}
		if tmp, err := tree.ReadDir("/tmp"); err != nil || len(tmp) > 0 {
			t.Errorf("saved mount points: %v, %v", tmp, err)
		}

		// A saved image is saved again, and serves another user.
		s.prints("echo second >/d/new", "")
		again, err := s.Save(t.Context(), dir+"2")
		it.Must(t, err)
		openOverlaid(t, sandbox.WithOverlay(again), sandbox.WithUser("app")).prints("id -u; cat /d/new; touch ~/f", "1000 second")
	})
}

func TestImageDiskLimit(t *testing.T) {
	testenv.Slow(t)
	it.EachCaller(t, func(t *testing.T) {
		img, _ := pulledImage(t, v1.Config{})
		const fill = "mkdir /d && exec >/d/big && chmod 0 /d && head -c 33554432 /dev/zero && sleep $1"
		output(t, newSandbox(t, sandbox.WithOverlay(img), sandbox.WithDiskLimit(256<<20)), fill, "0.5")
		res := runScript(t, newSandbox(t, sandbox.WithOverlay(img), sandbox.WithDiskLimit(8<<20)), fill, "60")
		if res.ExitCode == 0 || !strings.Contains(fmt.Sprint(res.Denials), "disk") {
			t.Errorf("over the limit: exit %d, %v", res.ExitCode, res.Denials)
		}
	})
}

func TestImageAptGetInstall(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	it.EachCaller(t, func(t *testing.T) {
		img, err := oci.Open(t.Context(), it.Debian(t), oci.WithStore(it.TempDir(t)))
		it.Must(t, err)
		s := openOverlaid(t, sandbox.WithOverlay(img))
		s.prints(`perl -e 'print 6*7'`, "42")
		if !manyIDs() {
			return
		}
		// These try the audit socket and a keyring, and do without.
		if res := runScript(t, s, "useradd app && su - app -c 'id -un'"); string(res.Stdout) != "app\n" || len(res.Denials) > 0 {
			t.Errorf("su: got %q, denials %v\n%s", res.Stdout, res.Denials, res.Stderr)
		}
		deb := it.Deb(t, "tool", it.Dir("./usr/"), it.Dir("./usr/bin/"), it.File("./usr/bin/tool", "#!/bin/sh\necho hello\n").WithMode(0o2755).WithOwner(42, 42))
		it.Must(t, s.WriteFile(t.Context(), "/tmp/tool.deb", deb, 0o644))
		s.prints("apt-get install -y /tmp/tool.deb >&2; tool; stat -c '%u:%g %a' /usr/bin/tool", "hello 42:42 2755")
	})
}
