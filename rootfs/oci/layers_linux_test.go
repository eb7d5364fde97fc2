package oci_test

import (
	"archive/tar"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs/oci"
)

func TestLayersFlatten(t *testing.T) {
	type files = map[string]string
	zeros := strings.Repeat("\x00", 300<<10)
	for name, c := range map[string]struct {
		layers [][]it.Entry
		want   files
	}{
		"opaque marker first": {[][]it.Entry{
			{it.File("d/old", "1"), it.File("d/sub/old", "1"), it.File("e", "1")},
			{it.File("d/.wh..wh..opq", ""), it.File("d/new", "2")},
		}, files{"d/new": "2", "e": "1"}},
		"opaque marker last": {[][]it.Entry{
			{it.File("d/old", "1"), it.File("d/sub/old", "1")},
			{it.File("d/sub/new", "2"), it.File("d/.wh..wh..opq", "")},
		}, files{"d/sub/new": "2"}},
		"opaque root": {[][]it.Entry{{it.File("a", "1")}, {it.File("b", "2"), it.File(".wh..wh..opq", "")}}, files{"b": "2"}},
		"whiteouts": {[][]it.Entry{
			{it.File("a", "1"), it.File("d/x", "1"), it.File("keep", "1")},
			{it.File(".wh.a", ""), it.File("./.wh.d", ""), it.File("no/.wh.such", "")},
			{it.File("d/y", "3")},
		}, files{"keep": "1", "d/y": "3"}},
		"a whiteout spares its own layer": {[][]it.Entry{{it.File("a", "1")}, {it.File("a", "2"), it.File(".wh.a", "")}}, files{"a": "2"}},
		"hard links partly replaced": {[][]it.Entry{
			{it.File("a", "1"), it.Link("b", "a"), it.Link("c", "./a")},
			{it.File("a", "2"), it.Link("d", "b")},
			{it.File(".wh.b", ""), it.Link("a", "a")},
		}, files{"a": "2", "c": "1", "d": "1"}},
		"types change": {[][]it.Entry{
			{it.File("d/x", "1"), it.File("f", "1"), it.Symlink("l", "keep"), it.File("keep/x", "1")},
			{it.File("d", "2"), it.Dir("f"), it.File("f/x", "2"), it.Dir("l"), it.File("l/x", "2")},
		}, files{"d": "2", "f/x": "2", "l/x": "2", "keep/x": "1"}},
		"links resolve in the image": {[][]it.Entry{
			{it.Dir("usr/lib"), it.Symlink("lib", "/usr/lib"), it.Symlink("usr/up", "../lib"), it.Symlink("f", "usr/lib/a")},
			{it.File("lib/a", "2"), it.File("/usr/up/b", "2"), it.File("f", "own")},
		}, files{"lib": "-> /usr/lib", "usr/up": "-> ../lib", "usr/lib/a": "2", "usr/lib/b": "2", "f": "own"}},
		"a link above the root stays in it": {[][]it.Entry{
			{it.Dir("usr/lib"), it.Symlink("lib", "../usr/lib"), it.File("lib/a", "1")},
			{it.File("lib/b", "2"), it.Link("c", "lib/a"), it.File("lib/.wh.a", "")},
		}, files{"lib": "-> ../usr/lib", "usr/lib/b": "2", "c": "1"}},
		"odd names":  {[][]it.Entry{{it.File("a b,c:d\\e\né", "1")}}, files{"a b,c:d\\e\né": "1"}},
		"holes":      {[][]it.Entry{{it.File("a", zeros), it.File("b", zeros+"x"+zeros)}}, files{"a": zeros, "b": zeros + "x" + zeros}},
		"no devices": {[][]it.Entry{{it.File("a", "1")}, {{Header: tar.Header{Typeflag: tar.TypeChar, Name: "a", Devmajor: 1, Devminor: 3}}}}, files{}},
		"no layers":  {nil, files{}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t)
			s.holds(s.open(layered(t, c.layers...)), c.want)
		})
	}
}

func TestEntriesStayInTheRoot(t *testing.T) {
	outside := t.TempDir()
	it.Must(t, os.WriteFile(outside+"/victim", []byte("safe"), 0o644))
	up := strings.Repeat("../", 20) + outside
	for name, c := range map[string]struct {
		entries []it.Entry
		words   string
	}{
		"name":                {[]it.Entry{it.File(up+"/victim", "x")}, "leads out of the root"},
		"hard link":           {[]it.Entry{it.Link("l", up+"/victim")}, "leads out of the root"},
		"link by a link":      {[]it.Entry{it.Symlink("s", outside), it.Link("l", "s/victim")}, "no earlier entry"},
		"whiteout":            {[]it.Entry{it.File(up+"/.wh.victim", "")}, "leads out of the root"},
		"whiteout of ..":      {[]it.Entry{it.File(".wh...", "")}, "must name an entry"},
		"loop":                {[]it.Entry{it.Symlink("l", "l"), it.File("l/x", "")}, "symbolic links"},
		"beneath a file":      {[]it.Entry{it.File("f", ""), it.File("f/x", "")}, "not a directory"},
		"too deep":            {[]it.Entry{it.File(strings.Repeat("d/", 600)+"f", "")}, "nested more than"},
		"too long a name":     {[]it.Entry{it.File(strings.Repeat("n", 300), "")}, "too long"},
		"link to a directory": {[]it.Entry{it.Dir("d"), it.Link("l", "d")}, "no earlier entry"},
	} {
		t.Run(name, func(t *testing.T) { newStore(t).refuses(layered(t, c.entries), c.words) })
	}
	s := newStore(t)
	for _, target := range []string{outside, up} {
		s.holds(s.open(layered(t, []it.Entry{it.Symlink("l", target), it.File("l/victim", "x")})),
			map[string]string{"l": "-> " + target, outside[1:] + "/victim": "x"})
	}
	if data, _ := os.ReadFile(outside + "/victim"); string(data) != "safe" {
		t.Errorf("the file outside holds %q", data)
	}
}

func TestLimits(t *testing.T) {
	ref := layered(t, []it.Entry{it.File("a", strings.Repeat("x", 600))}, []it.Entry{it.File("d/b", strings.Repeat("x", 400))})
	s := newStore(t)
	s.refuses(ref, "size limit of 999 bytes", oci.WithLimits(999, 0))
	s.refuses(ref, "limit of 2 entries", oci.WithLimits(0, 2))
	s.open(ref, oci.WithLimits(1000, 3))

	// Padding is no file, but must not be read for ever.
	padded := write(t, "root.tgz", compress(t, "gzip", append(it.Tar(t, it.Dir("d")), make([]byte, 4<<20)...)))
	newStore(t).refuses(padded, "size limit", oci.WithLimits(10, 10))
}

func TestOwnersAndModes(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		if m := ids.For(0, 0, true); m.Kind != ids.Shifted && !owner.Usable(m) {
			testenv.Lacks(t, "userns", "files of mode 000 cannot be read without")
		}
		want := []it.Entry{
			it.File("closed", "c").WithMode(0),
			it.Symlink("link", "nowhere").WithOwner(7, 8),
			it.Dir("ro/").WithMode(0o555).WithOwner(42, 43),
			it.File("ro/setuid", "s").WithMode(0o6755).WithOwner(1000, 5),
			it.Dir("shut/").WithMode(0).WithOwner(1000, 1000),
			it.Dir("shut/in/").WithMode(0o1777),
			it.File("shut/in/f", "f").WithMode(0o400).WithOwner(0, 42),
		}
		s := newStore(t)
		img := s.open(layered(t, want[:3], want[3:]))
		for _, user := range []string{"", "1000:5", "1000:5", "42"} {
			l := s.lease(img, user)
			describe := func(all []it.Entry) (lines []string) {
				for _, e := range all {
					lines = append(lines, fmt.Sprintf("%s %o %d:%d %s", e.Name, e.Mode, e.Uid, e.Gid, e.Content))
				}
				return lines
			}
			if got := describe(entries(t, l)); !slices.Equal(got, describe(want)) {
				t.Errorf("user %q: got %q, want %q", user, got, describe(want))
			}
			for _, e := range want[:5] {
				var st syscall.Stat_t
				host, err := l.Lower.HostPath(filepath.Join("/", e.Name))
				it.Must(t, errors.Join(err, syscall.Lstat(host, &st)))
				uid, gid := uint32(e.Uid), uint32(e.Gid)
				switch l.Map.Kind {
				case ids.Single:
					uid, gid = uint32(os.Geteuid()), uint32(os.Getegid())
				case ids.Subordinate:
					uid, _ = l.Map.UIDs.ToHost(uid)
					gid, _ = l.Map.GIDs.ToHost(gid)
				}
				if st.Uid != uid || st.Gid != gid || int64(st.Mode&0o7777) != e.Mode || st.Mtim.Sec != 1_700_000_000 {
					t.Errorf("user %q: %s on disk is %d:%d %o at %d", user, e.Name, st.Uid, st.Gid, st.Mode, st.Mtim.Sec)
				}
			}
			l.Release()
		}
		if info, err := os.Stat(img.String()); err != nil || info.Mode().Perm() != 0o700 {
			t.Errorf("other users can reach the set-id file: %v, %v", info.Mode(), err)
		}
		if len(s.prune()) != 1 {
			t.Error("not pruned")
		}
		s.isEmpty()
	})
}
