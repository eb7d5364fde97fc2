package e2e

import (
	"os"
	"path"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/rootfs"
)

func TestAFileThatIsHiddenByOneNameIsHiddenByAll(t *testing.T) {
	eachRoot(t, func(t *testing.T, root sandbox.Option) {
		dir := makeTree(t, map[string]string{
			"w/s/by-host": "hunter2", "w/s/by-target": "hunter2", "w/s/a.key": "hunter2", "w/s/d/b.pem": "hunter2", "w/s/open": "text",
		})
		source := dir + "/w/s"
		s := openOverlaid(t, root, sandbox.WithWorkspace(dir+"/w"), sandbox.WithMount(source, "/srv/m"), sandbox.WithMount(source, "/twin"),
			sandbox.WithHidden(source+"/by-host", "/srv/m/by-target", "/srv/m/*.key", "/srv/**/*.pem"))
		s.prints("grep -rl hunter2 /srv/m /twin . || true; cat /srv/m/open", "text")
		if warnsOf(s.sb, "matches nothing") {
			t.Errorf("warnings: %q", s.sb.Report().Warnings)
		}

		// The host's name for the file also lies beneath the target.
		above := path.Dir(source)
		s = openOverlaid(t, root, sandbox.WithMount(source, above), sandbox.WithHidden(source+"/by-host"))
		s.prints("cat "+above+"/by-host "+above+"/open", "text")
	})
}

func TestATargetIsWhereTheImagesSymlinksLead(t *testing.T) {
	img := it.TempDir(t)
	it.WriteRoot(t, img)
	it.Must(t, os.MkdirAll(img+"/app/sub", 0o755))
	for link, to := range map[string]string{"/a": "/data", "/z": "data", "/zw": "/workspace", "/pts": "/dev/pts", "/up": "../../.."} {
		it.Must(t, os.Symlink(to, img+link))
	}
	dir := makeTree(t, map[string]string{"w/sub/f": "", "w/d/e/": "", "w/sub/.env": "", "one/f": "one", "two/f": "two"})
	root, work, mount := sandbox.WithOverlay(rootfs.Dir(img)), sandbox.WithWorkspace(dir+"/w"), sandbox.WithMount
	inImage := sandbox.WithWorkspace("/app", rootfs.InImage())
	for _, c := range []struct {
		want string
		opts options
	}{
		{"already", options{mount(dir+"/one", "/a"), mount(dir+"/two", "/z", rootfs.ReadOnly())}},
		{"already", options{work, mount(dir+"/one", "/zw")}},
		{"already", options{inImage, mount(dir+"/one", "/app")}},
		{"create " + dir + "/w/new", options{work, mount(dir+"/one", "/zw/new")}},
		{"its own", options{mount(dir+"/one", "/pts")}},
		{"its own", options{mount(dir+"/one", "/up")}},
		{"both be directories", options{mount(dir+"/one/f", "/app")}},
		{"beneath a file", options{mount(dir+"/one", "/etc/passwd/x")}},
		{"the image must have it", options{inImage, mount(dir+"/one", "/app/new")}},
		{"create " + dir + "/one/sub", options{sandbox.WithWorkspace("/app/sub", rootfs.InImage()), mount(dir+"/one", "/app")}},
	} {
		sb, err := sandbox.New(append(c.opts, root)...)
		if err == nil {
			_ = sb.Close()
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
	s := openOverlaid(t, root, work, mount(dir+"/one", "/zw/d/e"), mount(dir+"/two", "/up/z"))
	s.prints("cat d/e/f /data/f", "onetwo")
	wantRefused(t, s, "mv d moved")
	openOverlaid(t, root, inImage, mount(dir+"/one", "/app/sub")).prints("cat sub/f", "one")
}

func TestAMountThatWritesThroughCopyOnWriteIsAWarning(t *testing.T) {
	dir := makeTree(t, map[string]string{"w/sub/": "", "other/": ""})
	work := sandbox.WithWorkspace(dir+"/w", rootfs.CopyOnWrite())
	for source, want := range map[string]bool{dir: true, dir + "/w/sub": true, dir + "/other": false} {
		sb := newSandbox(t, work, sandbox.WithMount(source, "/m"), sandbox.WithMount(dir+"/w", "/ro", rootfs.ReadOnly()))
		if warnsOf(sb, "for real") != want {
			t.Errorf("%s: warnings %q", source, sb.Report().Warnings)
		}
	}
}
