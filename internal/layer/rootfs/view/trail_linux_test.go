package view

import (
	"errors"
	"os"
	"path"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
)

// A look that cannot read a file for lack of descriptors must not take it to be free of credentials.
func TestShortageNeverDropsAMask(t *testing.T) {
	for _, name := range []string{"granted/.git/config", ".config/git/config"} {
		t.Run(name, func(t *testing.T) {
			home := t.TempDir()
			t.Setenv("HOME", home)
			t.Setenv("XDG_CONFIG_HOME", "")
			file, config := path.Join(home, name), "[remote \"a\"]\nurl = https://me:secret@a.test/\n"
			if err := errors.Join(os.MkdirAll(path.Dir(file), 0o755), os.WriteFile(file, []byte(config), 0o644)); err != nil {
				t.Fatal(err)
			}
			grant := spec.Grant{Path: path.Dir(path.Dir(file)), Access: spec.ReadWrite}
			p := New(Config{Spec: &spec.Spec{Toolchains: true, Grants: []spec.Grant{grant}}, Mounts: true})
			if v, err := p.Look(); err != nil || !v.MaskedByDefault(file) {
				t.Fatalf("with descriptors: %+v, %v", v, err)
			}

			var limit unix.Rlimit
			if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
				t.Fatal(err)
			}
			if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}); err != nil {
				t.Fatal(err)
			}
			_, err := p.Look()
			if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
				t.Fatal(err)
			}
			if !errors.Is(err, unix.EMFILE) {
				t.Errorf("without descriptors, the error is %v", err)
			}
		})
	}
}

func TestTrailHoldsOnlyOnLocalFileSystems(t *testing.T) {
	dir := t.TempDir()
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		t.Fatal(err)
	}
	usual := localFileSystems
	defer func() { localFileSystems = usual }()
	for _, local := range []bool{true, false} {
		localFileSystems = nil
		if local {
			localFileSystems = []uint32{uint32(fs.Type)}
		}
		// The other entries of the directory do not count, and so neither does its age.
		trail := &Trail{began: time.Now(), environ: os.Environ(), files: map[string]seenFile{}}
		trail.note(dir, false)
		if trail.Holds() != local {
			t.Errorf("local: %t, and the trail holds: %t", local, !local)
		}
	}
}
