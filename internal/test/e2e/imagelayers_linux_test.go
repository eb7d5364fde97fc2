package e2e

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/rootfs/oci"
)

func (s overlaid) saved() rootfs.Image {
	s.t.Helper()
	img, err := s.Save(s.t.Context(), it.TempDir(s.t)+"/saved")
	it.Must(s.t, err)
	return img
}

func headerIn(t *testing.T, img rootfs.Image, name string) *tar.Header {
	t.Helper()
	tree, err := image.Image(img).Open(t.Context())
	it.Must(t, err)
	defer tree.Close()
	h, err := tree.Lstat(name)
	it.Must(t, err)
	return h
}

func TestSavedImageSharesItsBaseAndOutlivesIt(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		img, store := pulledImage(t, v1.Config{}, []it.Entry{it.File("gone", ""), it.File("kept", "base")})
		s := openOverlaid(t, sandbox.WithOverlay(img))
		s.prints("echo x >/new; rm /gone", "")
		first := s.saved()
		s.shut()
		s = openOverlaid(t, sandbox.WithOverlay(first))
		const check = "cat /new /kept; echo; test ! -e /gone; stat -c %h /kept /bin/busybox"
		s.prints(check, "x base 1 1")
		var own int64
		it.Must(t, filepath.Walk(first.String(), func(_ string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().IsRegular() && owner.SharedInode(info) == 0 {
				own += info.Size()
			}
			return err
		}))
		if own > 16<<10 {
			t.Errorf("the saved image has %d bytes of its own", own)
		}

		// A prune spares the layers that a saved image's sandbox has borrowed.
		_, err := oci.Prune(t.Context(), 0, store)
		it.Must(t, err)
		s.prints(check+"; echo y >/newer", "x base 1 1")
		second := s.saved()
		s.shut()
		_, err = oci.Prune(t.Context(), 0, store)
		it.Must(t, errors.Join(err, os.Rename(first.String(), first.String()+"-moved")))
		if left, _ := filepath.Glob(img.String() + "/../../layers/*"); len(left) > 0 {
			t.Errorf("left %q", left)
		}
		openOverlaid(t, sandbox.WithOverlay(second)).prints(check+"; cat /newer", "x base 1 1 y")
		openOverlaid(t, sandbox.WithOverlay(rootfs.Dir(first.String()+"-moved"))).prints(check+"; test ! -e /newer", "x base 1 1")
	})
}

func TestChangedPackIsRefused(t *testing.T) {
	img, store := pulledImage(t, v1.Config{})
	s := openOverlaid(t, sandbox.WithOverlay(img))
	saved := s.saved()
	s.shut()
	_, err := oci.Prune(t.Context(), 0, store)
	pack := saved.String() + "/layers/0/pack"
	data, errRead := os.ReadFile(pack)
	it.Must(t, errors.Join(err, errRead, os.Chmod(pack, 0o600)))
	data[len(data)/2]++
	it.Must(t, os.WriteFile(pack, data, 0))
	if _, err := sandbox.New(sandbox.WithOverlay(saved)); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("got %v", err)
	}
}

func TestSaveWith(t *testing.T) {
	img, _ := pulledImage(t, v1.Config{Env: []string{"OLD=1"}, Cmd: []string{"old"}})
	s := openOverlaid(t, sandbox.WithOverlay(img))
	if c, err := s.saved().Config(); err != nil || fmt.Sprint(c.Cmd, c.Env) != "[old] [OLD=1]" {
		t.Errorf("Save kept %+v, %v", c, err)
	}
	dir := it.TempDir(t) + "/saved"
	for _, bad := range []rootfs.Config{{Env: []string{"A"}}, {Ports: []string{"http"}}, {Ports: []string{"70000/tcp"}}, {Cmd: []string{"\x00"}}} {
		if _, err := s.SaveWith(t.Context(), dir, bad); err == nil {
			t.Fatalf("saved %+v", bad)
		}
	}
	want := rootfs.Config{Entrypoint: []string{"serve"}, Env: []string{"NEW=2"}, User: "app", WorkingDir: "/home/app", Ports: []string{"80/tcp"}}
	saved, err := s.SaveWith(t.Context(), dir, want)
	it.Must(t, err)
	if got, err := rootfs.Dir(dir).Config(); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	openOverlaid(t, sandbox.WithOverlay(saved)).prints("echo $OLD$NEW $PWD; id -un", "2 /home/app app")
}

// The mount points lie beneath the image, where its whiteouts would hide them.
func TestLayersThatDeleteMountPoints(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		img, _ := pulledImage(t, v1.Config{},
			[]it.Entry{
				it.File("etc/hosts", ""), it.File("workspace/f", ""), it.Dir("proc"), it.Dir("dev"), it.Dir("sys"), it.File("run", ""),
				it.Dir("srv").WithMode(0o775).WithOwner(7, 8), it.File("srv/data/f", ""), it.File("var", ""),
			},
			[]it.Entry{
				it.File("etc/.wh.hosts", ""), it.File(".wh.workspace", ""), it.File(".wh.proc", ""), it.File(".wh.dev", ""), it.File(".wh.sys", ""),
				it.File(".wh.tmp", ""), it.Dir("run"), it.File("srv/.wh.data", ""), it.File(".wh.var", ""),
			})
		dir := it.TempDir(t)
		it.Must(t, os.WriteFile(dir+"/mine", nil, 0o644))
		s := openOverlaid(t, sandbox.WithOverlay(img), sandbox.WithWorkspace(dir), sandbox.WithMount(dir, "/srv/data/in"))
		s.prints("grep -q localhost /etc/hosts; ls /workspace; ls /srv/data; ls /srv/data/in; touch /tmp/f; ls -d /run/lock /proc/1 >/dev/null; stat -c %a /srv /etc", "mine in mine 775 755")
		if manyIDs() {
			s.prints("stat -c %u:%g /srv /etc", "7:8 0:0")
		}
	})
}

func TestWorkspaceAndPatternsSpanLayers(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		img, _ := pulledImage(t, v1.Config{},
			[]it.Entry{it.File("app/a", "1"), it.File("app/gone", ""), it.File("keys/a.key", "secret"), it.File("keys/old.key", ""), it.File("one/f", "1")},
			[]it.Entry{it.File("app/b", "2"), it.File("app/.wh.gone", ""), it.Symlink("link", "app"), it.Link("app/c", "one/f")},
			[]it.Entry{it.File("keys/b.key", "secret"), it.File("keys/.wh.old.key", ""), it.File("keys/open", "open")})
		openOverlaid(t, sandbox.WithOverlay(img)).prints("cat /keys/*; echo; test /app/c -ef /one/f", "secretsecretopen")
		for dir, want := range map[string]string{"/app": "a b c", "/keys": "a.key b.key open", "/root": ""} {
			openOverlaid(t, sandbox.WithOverlay(img), sandbox.WithWorkspace(dir, rootfs.InImage())).prints("ls", want)
		}
		s := openOverlaid(t, sandbox.WithOverlay(img), sandbox.WithWorkspace("/link", rootfs.InImage()), sandbox.WithHidden("/keys/*.key"))
		s.prints("ls; cat a b; echo; ls /keys; cat /keys/* || true; echo 3 >a; rm b", "a b c 12 a.key b.key open open")
		changes, err := s.Changes(t.Context())
		it.Must(t, err)
		defer changes.Close()
		var diff bytes.Buffer
		it.Must(t, changes.Diff(&diff))
		if got := diff.String(); !strings.Contains(got, "\n-1\n") || !strings.Contains(got, "\n-2\n") || !strings.Contains(got, "\n+3\n") {
			t.Errorf("the patch is\n%s", got)
		}
		openOverlaid(t, sandbox.WithOverlay(s.saved())).prints("ls /app; cat /app/a", "a c 3")
	})
}

func TestImageWithAnyOwner(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		const windows, highest = 197609, 1<<32 - 2
		img, _ := pulledImage(t, v1.Config{}, []it.Entry{
			it.Dir("w").WithOwner(windows, 197121), it.File("w/touched", "").WithOwner(windows, 197121),
			it.File("w/given", "").WithOwner(windows, windows), it.File("w/removed", "").WithOwner(highest, 1_500_000_000),
		})
		s := openOverlaid(t, sandbox.WithOverlay(img))
		s.prints("cd /w; touch touched new; chown 0:0 given; rm removed; ls", "given new touched")
		if ids.Root() {
			s.prints("chown 197609 /w/new; stat -c %u:%g /w/touched /w/new", "197609:197121 197609:0")
			openOverlaid(t, sandbox.WithOverlay(img), sandbox.WithUser("197609:197121")).prints("cd /w; touch touched; rm removed; id -u", "197609")
		}
		saved := s.saved()
		if h := headerIn(t, saved, "/w/touched"); h.Uid != windows || h.Gid != 197121 {
			t.Errorf("saved as %d:%d", h.Uid, h.Gid)
		}
		if h := headerIn(t, saved, "/w/given"); manyIDs() && h.Uid != 0 {
			t.Errorf("the new owner is saved as %d", h.Uid)
		}
	})
}

// acl returns an ACL that gives a user read access, as the kernel stores it.
func acl(uid uint32) string {
	const none = 1<<32 - 1
	value := []byte{2, 0, 0, 0}
	for _, e := range [][3]uint32{{1, 6, none}, {2, 4, uid}, {4, 4, none}, {0x10, 4, none}, {0x20, 0, none}} {
		value = binary.LittleEndian.AppendUint32(append(value, byte(e[0]), 0, byte(e[1]), 0), e[2])
	}
	return string(value)
}

// netRaw is cap_net_raw=ep as a file's capabilities.
const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

// xattrVar makes the test program read or set attributes, which busybox cannot.
const xattrVar = "SANDBOX_TEST_XATTRS"

func TestImageKeepsExtendedAttributes(t *testing.T) {
	const pax = "SCHILY.xattr."
	file := map[string]string{"user.a=b": "1", "user.empty": "", "system.posix_acl_access": acl(0), "security.capability": netRaw}
	dir := map[string]string{"user.d": "2", "system.posix_acl_default": acl(0)}
	if os.Getenv(xattrVar) != "" {
		file["system.posix_acl_access"] = acl(map[string]uint32{"many": 1000}[os.Getenv(xattrVar)])
		for name, want := range map[string]map[string]string{"/f": file, "/d": dir} {
			for attr, value := range want {
				got := make([]byte, 100)
				if n, err := unix.Getxattr(name, attr, got); err != nil || string(got[:n]) != value {
					t.Errorf("%s has %s = %q, %v", name, attr, got[:max(n, 0)], err)
				}
				it.Must(t, unix.Setxattr(name+"-new", attr, []byte(value), 0))
			}
		}
		return
	}
	testenv.Heavy(t)
	it.EachCaller(t, func(t *testing.T) {
		kind := "one"
		if manyIDs() {
			kind, file["system.posix_acl_access"] = "many", acl(1000)
		}
		records := func(attrs map[string]string) map[string]string {
			all := map[string]string{}
			for attr, value := range attrs {
				all[pax+strings.ReplaceAll(attr, "=", "%3D")] = value
			}
			return all
		}
		f, d := it.File("f", "1").WithMode(0o640).WithOwner(7, 8), it.Dir("d")
		f.PAXRecords, d.PAXRecords = records(file), records(dir)
		maps.Copy(d.PAXRecords, records(map[string]string{"user.overlay.opaque": "y", "trusted.overlay.opaque": "y", "security.selinux": "x"}))
		img, store := pulledImage(t, v1.Config{}, []it.Entry{it.File("d/below", "")}, []it.Entry{f, it.Link("twin", "f"), d})
		// The second caller cannot enter the directory that go test built this program in.
		self := it.TempDir(t) + "/test"
		program, err := os.ReadFile("/proc/self/exe")
		it.Must(t, errors.Join(err, os.WriteFile(self, program, 0o755)))
		opts := []sandbox.Option{sandbox.WithDockerCompat(), sandbox.WithMount(self, "/test", rootfs.ReadOnly()), sandbox.WithEnv(xattrVar + "=" + kind)}
		for _, lib := range []string{"/lib", "/lib64", "/usr/lib"} { // in case the program is not static
			if _, err := os.Stat(lib); err == nil {
				opts = append(opts, sandbox.WithMount(lib, lib, rootfs.ReadOnly()))
			}
		}
		const check = "touch /f-new; mkdir -p /d-new; /test -test.run='^TestImageKeepsExtendedAttributes$'; ls /d"
		s := openOverlaid(t, append(opts, sandbox.WithOverlay(img))...)
		s.prints(check+"; touch /f /d", "PASS below")
		saved := s.saved()
		s.shut()
		_, err = oci.Prune(t.Context(), 0, store)
		it.Must(t, err)
		for name, want := range map[string]map[string]string{"/f": file, "/twin": file, "/f-new": file, "/d": dir, "/d-new": dir} {
			if got := headerIn(t, saved, name).PAXRecords; !maps.Equal(got, records(want)) {
				t.Errorf("%s is saved with %q", name, got)
			}
		}
		openOverlaid(t, append(opts, sandbox.WithOverlay(saved))...).prints(check, "PASS below")
	})
}

// In a container the store lies on an overlay, which takes no whiteouts.
func TestStoreWithoutWhiteouts(t *testing.T) {
	it.InMountNamespace(t, func(t *testing.T) {
		dir := t.TempDir()
		for _, name := range []string{"/lower", "/upper", "/work", "/store"} {
			it.Must(t, os.Mkdir(dir+name, 0o755))
		}
		it.Must(t, unix.Mount("overlay", dir+"/store", "overlay", 0, fmt.Sprintf("lowerdir=%s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work", dir)))
		defer func() { it.Must(t, unix.Unmount(dir+"/store", unix.MNT_DETACH)) }()
		store, err := image.OpenStore(dir+"/store", true)
		it.Must(t, err)
		var img image.Image
		for _, layer := range [][]it.Entry{{it.File("a", ""), it.File("b", "")}, {it.File(".wh.a", "")}, {it.File("c", "")}} {
			img, err = store.Extend(t.Context(), img, "", bytes.NewReader(it.Tar(t, layer...)), image.Config{})
			it.Must(t, err)
		}
		l, err := img.Acquire(t.Context(), "")
		it.Must(t, err)
		defer l.Release()
		for name, want := range map[string]bool{"/a": false, "/b": true, "/c": true} {
			if _, err := l.Lower.HostPath(name); (err == nil) != want {
				t.Errorf("%s: %v", name, err)
			}
		}
	})
}

func TestPruneSparesTheImageOfLastingWork(t *testing.T) {
	img, store := pulledImage(t, v1.Config{}, nil)
	dir := it.TempDir(t)
	sb := newSandbox(t, sandbox.WithOverlay(img))
	s, err := sb.OpenAt(t.Context(), dir+"/session")
	it.Must(t, err)
	cp, err := s.Checkpoint(t.Context())
	it.Must(t, err)
	it.Must(t, errors.Join(cp.Save(t.Context(), dir+"/checkpoint"), cp.Close(), sb.Close()))
	wantPruned := func(want int) {
		t.Helper()
		if removed, err := oci.Prune(t.Context(), 0, store); err != nil || len(removed) != want {
			t.Fatalf("removed %v, want %d: %v", removed, want, err)
		}
	}
	wantPruned(0)
	if all, err := oci.List(t.Context(), store); err != nil || len(all) != 1 || !all[0].InUse {
		t.Errorf("listed %+v: %v", all, err)
	}
	it.Must(t, os.Rename(dir+"/session", dir+"/moved"))
	wantPruned(0)

	// A session that was moved keeps its image again once it has been opened.
	sb = newSandbox(t, sandbox.WithOverlay(img))
	_, err = sb.OpenAt(t.Context(), dir+"/moved")
	it.Must(t, errors.Join(err, sb.Close(), os.Rename(dir+"/checkpoint", dir+"/gone")))
	wantPruned(0)
	it.Must(t, os.Rename(dir+"/moved", dir+"/gone too"))
	wantPruned(1)
}
