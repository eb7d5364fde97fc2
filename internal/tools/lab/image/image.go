// Package image defines the container image in which the tests of hosts run, so that
// real Docker, a kubelet and the imitation of Docker show the same files.
package image

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// GoRoot is where the image has Go.
const GoRoot = "/usr/local/go"

// Path is the image's PATH.
const Path = GoRoot + "/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// User is the id of the image's ordinary user, and of that user's group.
const User = 1000

// System lists the entries of / that the image takes from the machine.
var System = []string{"bin", "etc", "lib", "lib64", "sbin", "usr"}

// Dirs holds the modes of the image's empty directories. Both users can make a
// workspace in /srv, and write to a volume at /state.
var Dirs = map[string]fs.FileMode{
	"/home": 0o755, "/home/user": 0o755, "/mnt": 0o755, "/opt": 0o755, "/root": 0o700, "/run": 0o755, "/var": 0o755,
	"/srv": 0o777, "/state": fs.ModeSticky | 0o777, "/tmp": fs.ModeSticky | 0o777, "/var/tmp": fs.ModeSticky | 0o777,
}

var accounts = []struct {
	name, text string
	mode       fs.FileMode
}{
	{"passwd", "root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/bash\nnobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n", 0o644},
	{"group", "root:x:0:\ntty:x:5:\nuser:x:1000:\nnogroup:x:65534:\n", 0o644},
	{"shadow", "root:*:19000::::::\nuser:*:19000::::::\n", 0o640},
	{"subuid", "", 0o644},
	{"subgid", "", 0o644},
}

// Furnish completes a root file system that holds the System entries.
func Furnish(root string) error {
	var errs []error
	for dir := range Dirs {
		errs = append(errs, os.MkdirAll(root+dir, 0o755))
	}
	for dir, mode := range Dirs {
		errs = append(errs, os.Chmod(root+dir, mode))
	}
	for _, file := range accounts {
		// The file may be a hard link to the machine's own, so it is replaced.
		path := filepath.Join(root, "etc", file.name)
		errs = append(errs, os.RemoveAll(path), os.WriteFile(path, []byte(file.text), file.mode), os.Chmod(path, file.mode))
	}
	return errors.Join(append(errs, os.Chown(root+"/home/user", User, User))...)
}
