package release

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"path"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/backend/microvm/bundle"
	"github.com/sandbox/sandbox/internal/backend/microvm/erofs"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/rootfs/oci"
)

// These constants describe the stored image. Its registry does not exist.
const (
	storedRef      = "127.0.0.1:15117/app:v1"
	storedDigest   = "sha256:bb579377286a468c895d5c694a846c9e1a02bfe7640221c00dc012d2f7d9d8cf"
	storedPlatform = "linux/amd64"
)

// storedFiles gives each path's mode, owner, and content or target.
var storedFiles = map[string]string{
	"etc":             "drwxr-xr-x 0:0 ",
	"etc/group":       "-rw-r--r-- 0:0 root:x:0:\nstaff:x:50:app\napp:x:1000:\n",
	"etc/passwd":      "-rw-r--r-- 0:0 root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n",
	"home":            "drwxr-xr-x 0:0 ",
	"home/app":        "drwxr-xr-x 1000:1000 ",
	"home/app/notes":  "-rw-r----- 1000:50 first\n",
	"home/app/old":    "-rw-r--r-- 1000:1000 old\n",
	"srv":             "drwxr-xr-x 0:0 ",
	"srv/empty":       "dtrwxrwxrwx 0:0 ",
	"srv/link":        "Lrwxrwxrwx 42:43 ../home/app/notes",
	"srv/odd name\né": "-rw------- 42:43 odd\n",
	"srv/setuid":      "urwxr-xr-x 0:0 tool\n",
	"srv/twin":        "urwxr-xr-x 0:0 hard link to srv/setuid",
}

// unpack returns a directory that holds one of the archives in testdata.
func unpack(t *testing.T, name string) string {
	t.Helper()
	dir := imagetest.TempDir(t)
	cmd := exec.Command(testenv.Program(t, "tar"), "-xzpf", "testdata/"+name+".tar.gz", "--numeric-owner", "-C", dir)
	if name == "by-user" {
		cmd.Args = append(cmd.Args, "--no-same-owner") // the user is whoever runs the test
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return dir
}

func eachWriter(t *testing.T, test func(t *testing.T, dir string)) {
	for _, name := range []string{"by-root", "by-user"} {
		t.Run(name, func(t *testing.T) { test(t, unpack(t, name)) })
	}
}

func TestImageStore(t *testing.T) {
	eachWriter(t, func(t *testing.T, dir string) {
		store := oci.WithStore(dir + "/store")
		list, err := oci.List(t.Context(), store)
		must(t, err)
		if len(list) != 1 || list[0].Digest != storedDigest || !slices.Equal(list[0].Refs, []string{storedRef}) || list[0].Size != 122 {
			t.Errorf("the store lists %+v", list)
		}
		img, err := oci.Open(t.Context(), storedRef, store, oci.WithPlatform(storedPlatform), oci.WithPull(oci.PullNever))
		must(t, err)
		checkFiles(t, img, storedFiles)

		removed, err := oci.Prune(t.Context(), 0, store)
		if err != nil || len(removed) != 1 {
			t.Errorf("Prune removed %v: %v", removed, err)
		}
	})
}

func TestSavedImage(t *testing.T) {
	want := maps.Clone(storedFiles)
	delete(want, "home/app/old")
	want["home/app/new"] = "-rwx------ 1000:1000 new\n"
	want["home/app/notes"] += "second\n"

	eachWriter(t, func(t *testing.T, dir string) {
		img := rootfs.Dir(dir + "/saved")
		checkFiles(t, img, want)

		// The image has no programs, so the host lends one.
		busybox := testenv.Program(t, "busybox")
		sb := testbox.New(t, sandbox.WithOverlay(img), sandbox.WithReadOnly(busybox))
		res, err := sb.Run(t.Context(), sandbox.Command(busybox, "sh", "-c", `echo $GREETING $PWD; "$0" id -un; "$0" cat /srv/link`, busybox))
		must(t, err)
		if got := string(res.Stdout); got != "hello /home/app\napp\nfirst\nsecond\n" {
			t.Errorf("got %q, and %q on standard error", got, res.Stderr)
		}
	})
}

// checkFiles reads an image as Save and the bundle builder do, with its true owners.
func checkFiles(t *testing.T, img rootfs.Image, want map[string]string) {
	t.Helper()
	lease, err := image.Image(img).Acquire(t.Context(), "")
	must(t, err)
	defer lease.Release()
	if lease.UID != 1000 || lease.WorkingDir != "/home/app" || !slices.Equal(lease.Env, []string{"GREETING=hello"}) {
		t.Errorf("the image runs as %d in %s with %q", lease.UID, lease.WorkingDir, lease.Env)
	}
	var archive bytes.Buffer
	must(t, lease.Tar(t.Context(), &archive))

	got := map[string]string{}
	for r := tar.NewReader(&archive); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		content, err := io.ReadAll(r)
		must(t, err)
		if h.Typeflag == tar.TypeLink {
			content = []byte("hard link to ")
		}
		got[path.Clean(h.Name)] = fmt.Sprintf("%v %d:%d %s%s", h.FileInfo().Mode(), h.Uid, h.Gid, content, h.Linkname)
	}
	if !maps.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func needAMD64(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		testenv.Lacks(t, "amd64", "the bundle is for x86-64")
	}
}

func TestBundle(t *testing.T) {
	needAMD64(t)
	dir := unpack(t, "bundle")
	b, err := bundle.Open(dir + "/bundle")
	must(t, err)
	must(t, b.Verify(t.Context(), "vmlinux", "initramfs.cpio", "root.erofs"))
	config := image.Config{Env: []string{"GREETING=hello"}, User: "app", WorkingDir: "/home/app"}
	if b.Protocol != 1 || b.Release != "6.12.0-test" || !reflect.DeepEqual(b.Config, config) {
		t.Errorf("the manifest reads as %+v", b.Manifest)
	}
	if read(t, b.Path(bundle.Kernel)) != read(t, dir, "vmlinux") {
		t.Error("the kernel is not the one that went in")
	}
	if !bytes.Contains([]byte(read(t, b.Path(bundle.Initramfs))), []byte(read(t, dir, "guest"))) {
		t.Error("the initramfs does not hold the guest program")
	}
	must(t, erofs.Extract(t.Context(), b.Path(bundle.Root), "/home/app", dir+"/home"))
	if got := read(t, dir, "home/notes"); got != "first\nsecond\n" {
		t.Errorf("the root disk's file holds %q", got)
	}
}
