package mounts

import (
	"errors"
	"io/fs"
	"slices"
	"syscall"
	"testing"
	"testing/fstest"
)

// unreadable is a file system in which one directory cannot be listed.
type unreadable struct {
	fstest.MapFS
	dir string
	err error
}

func (u unreadable) ReadDir(name string) ([]fs.DirEntry, error) {
	if name == u.dir {
		return nil, u.err
	}
	return u.MapFS.ReadDir(name)
}

func TestSearchForPrivateFilesFailsClosed(t *testing.T) {
	files := fstest.MapFS{"proc/public": {Mode: 0o444}, "proc/sub/secret": {Mode: 0o400}}
	for name, c := range map[string]struct {
		dir   string
		err   error
		want  []privateEntry
		fails bool
	}{
		"readable":         {want: []privateEntry{{"/proc/sub/secret", false}}},
		"refused":          {dir: "proc/sub", err: syscall.EACCES, want: []privateEntry{{"/proc/sub", true}}},
		"gone":             {dir: "proc/sub", err: syscall.ENOENT},
		"no descriptors":   {dir: "proc/sub", err: syscall.EMFILE, fails: true},
		"refused at first": {dir: "proc", err: syscall.EACCES, fails: true},
	} {
		got, err := searchPrivate(unreadable{files, c.dir, c.err}, "/proc")
		if c.fails && !errors.Is(err, c.err) || !c.fails && (err != nil || !slices.Equal(got, c.want)) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}
