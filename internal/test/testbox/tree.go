package testbox

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// MakeTree returns a new temporary directory that holds files, as [AddFiles] makes them.
func MakeTree(t testing.TB, files map[string]string) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	AddFiles(t, dir, files)
	return dir
}

// AddFiles makes files in dir, given by name and content. A name that ends in a
// slash is a directory. Content that starts with "->" is a symlink's target, and
// content that starts with "#!" makes the file executable.
func AddFiles(t testing.TB, dir string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path := dir + "/" + name
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if target, isLink := strings.CutPrefix(content, "->"); err == nil && isLink {
			err = os.Symlink(target, path)
		} else if err == nil && !strings.HasSuffix(name, "/") {
			mode := os.FileMode(0o644)
			if strings.HasPrefix(content, "#!") {
				mode = 0o755
			}
			err = os.WriteFile(path, []byte(content), mode)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

// HostFile returns the content of a file on the host, or "" if it cannot be read.
func HostFile(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}
