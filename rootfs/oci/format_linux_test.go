package oci_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/rootfs/oci"
)

// These samples are what users have on disk. Never change them: a new format
// gets a new version and a sample of its own.
const (
	sampleHex        = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
	sampleManifestV1 = `{
  "version": 1,
  "digest": "sha256:` + sampleHex + `",
  "config": {"env": ["A=1"], "user": "app", "working_dir": "/srv", "platform": "linux/amd64"},
  "passwd": "app:x:7:8::/home/app:/bin/sh\n",
  "group": "staff:x:50:app\n",
  "ids": %s,
  "bytes": 5,
  "entries": 3,
  "owners_bytes": 20
}`
	sampleNameV1 = `{"ref":"registry.test/app:1","platform":"linux/amd64","digest":"sha256:` + sampleHex + `"}`
)

func writeSample(t *testing.T, dir string, files map[string]string) {
	for name, content := range files {
		path := filepath.Join(dir, name)
		it.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		it.Must(t, os.WriteFile(path, []byte(content), 0o600))
	}
}

func writeImageV1(t *testing.T, dir, ids string) {
	writeSample(t, dir, map[string]string{
		"sandbox-image.json": fmt.Sprintf(sampleManifestV1, ids),
		"owners":             "7 8 srv/a b\x007 8 srv\x00",
		"rootfs/srv/a b":     "app",
		"rootfs/f":           "hi",
	})
}

func (s store) isSample(img rootfs.Image) {
	s.Helper()
	l := s.lease(img, "")
	defer l.Release()
	if got := fmt.Sprintln(l.Env, l.Name, l.UID, l.GID, l.Home, l.WorkingDir); got != "[A=1] app 7 8 /home/app /srv\n" {
		s.Errorf("configured as %s", got)
	}
	var got []string
	for _, e := range entries(s.T, l) {
		got = append(got, fmt.Sprintf("%s %d:%d %s", e.Name, e.Uid, e.Gid, e.Content))
	}
	if want := []string{"f 0:0 hi", "srv/ 7:8 ", "srv/a b 7:8 app"}; !slices.Equal(got, want) {
		s.Errorf("holds %q, want %q", got, want)
	}
	if data, err := os.ReadFile(l.Lower.Dirs[0] + "/f"); os.Geteuid() == 0 && string(data) != "hi" {
		s.Errorf("the lower layer has %q, %v", data, err)
	}
}

func TestSavedImageOfVersion1Opens(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		s := newStore(t)
		for _, ids := range []string{
			`{"kind": "single"}`, `{"kind": "shifted"}`,
			`{"kind": "subordinate", "uids": "0 100000 7\n7 1000 1\n8 100007 65528\n", "gids": "0 100000 8\n8 1000 1\n9 100008 65527\n"}`,
		} {
			dir := it.TempDir(t)
			writeImageV1(t, dir, ids)
			s.isSample(rootfs.Dir(dir))
			s.isSample(s.open(dir))
		}
	})
}

func TestStoreOfVersion1Opens(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		s := newStore(t)
		writeImageV1(t, s.dir+"/images/"+sampleHex, `{"kind": "single"}`)
		writeSample(t, s.dir, map[string]string{
			"version":                           "1\n",
			"images/" + sampleHex + "/unsynced": "an earlier boot\n",
			fmt.Sprintf("names/%x", sha256.Sum256([]byte("linux/amd64 registry.test/app:1"))): sampleNameV1,
		})
		it.Must(t, os.Mkdir(s.dir+"/tmp", 0o700))
		for _, ref := range []string{"registry.test/app:1", "registry.test/app@sha256:" + sampleHex} {
			s.isSample(s.open(ref, oci.WithPull(oci.PullNever), oci.WithPlatform("linux/amd64")))
		}
		if all := s.list(); len(all) != 1 || strings.Join(all[0].Refs, " ") != "registry.test/app:1" {
			t.Errorf("lists %+v", all)
		}
		s.prune()
		s.isEmpty()
	})
}
