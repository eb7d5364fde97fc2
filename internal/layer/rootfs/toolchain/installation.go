package toolchain

import (
	"os"
	"path"
	"slices"
)

// Beside its programs, an installation has one of these.
var supportNames = []string{"lib", "lib64", "libexec", "share", "node_modules", "gems", "pyvenv.cfg", "package.json"}

// Installation returns the directory to advise granting for a program, or "" if it belongs to no
// installation. With only its bin directory, a program may silently use the system's libraries.
func Installation(program string) string {
	bin := path.Dir(program)
	prefix := path.Dir(bin)
	has := func(name string) bool {
		_, err := os.Stat(path.Join(prefix, name))
		return err == nil
	}
	home, _ := os.UserHomeDir()
	wide := prefix == "/" || prefix == path.Clean(home) || path.Base(prefix) == ".local"
	if path.Base(bin) != "bin" || wide || has(".git") || !slices.ContainsFunc(supportNames, has) {
		return ""
	}
	return prefix
}
