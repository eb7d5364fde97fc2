package toolchain

import (
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
)

var (
	// secretWords mark a credential when one is a whole word of a name.
	secretWords = []string{
		"credential", "credentials", "secret", "secrets", "token", "tokens", "password", "passwords", "auth", "apikey",
		"key", "keys", "netrc", "pypirc", "pgpass", "ssh", "gnupg", "aws", "p12", "pfx", "rsa", "ed25519", "ecdsa",
	}
	// codeTypes mark a file that a program may load, whatever it is called.
	codeTypes = []string{".py", ".pyc", ".js", ".cjs", ".mjs", ".ts", ".rb", ".pm", ".php", ".h", ".so", ".jar", ".dll", ".go"}
	// settingsNames are an installation's own settings, which package settings screens.
	settingsNames = []string{"npmrc", ".npmrc", "pip.conf", ".condarc", "condarc", "settings.xml"}
	// settingsDirs are the only subdirectories that findSecrets enters.
	settingsDirs = []string{"etc", "conf", "config", ".config"}
)

// maxSettingsDepth bounds the settingsDirs that lie in one another.
const maxSettingsDepth = 2

// findSecrets looks for credentials at the top of a directory that is to be shown, and among its
// settings. Reading all of an installation would take seconds.
func (f *finder) findSecrets(dir string, depth int) {
	// Under a umask of 077 everything is private, and a mode says nothing.
	public := f.resolve(dir).mode&0o044 != 0
	packages := path.Base(dir) == "node_modules" || path.Base(dir) == "vendor"
	for _, e := range list(dir) {
		name := dir + "/" + e.Name()
		switch {
		case e.Type() == fs.ModeSymlink: // its target is shown or not in its own right
		case e.Name() == ".git":
			f.Settings = append(f.Settings, name+"/config")
		case e.IsDir() && slices.Contains(settingsDirs, e.Name()) && depth < maxSettingsDepth && !packages:
			f.findSecrets(name, depth+1)
		case e.IsDir():
			if !packages && isSecretName(strings.TrimPrefix(e.Name(), ".")) && !strings.ContainsAny(e.Name(), "-_") {
				f.Secrets = append(f.Secrets, name)
			}
		case !e.Type().IsRegular(): // such as an agent's socket
			f.Secrets = append(f.Secrets, name)
		case slices.Contains(settingsNames, e.Name()):
		case slices.Contains(codeTypes, path.Ext(name)) || strings.Contains(e.Name(), ".so."):
		default:
			r := f.resolve(name)
			if r.isProgram() && !isEnvFile(e.Name()) && (!isSecretName(e.Name()) || f.startsAsProgram(r)) {
				continue
			}
			if isEnvFile(e.Name()) || isSecretName(e.Name()) || r.mode&0o044 == 0 && (public || holdsSettings(e.Name())) {
				f.Secrets = append(f.Secrets, name)
			}
		}
	}
}

// startsAsProgram tells a program from data on a file system that marks everything executable.
func (f *finder) startsAsProgram(r *route) bool {
	fd := open(r)
	if fd < 0 {
		return true
	}
	defer unix.Close(fd)
	head := string(readAt(fd, make([]byte, 4), 0))
	return head == elfMagic || strings.HasPrefix(head, "#!")
}

func isEnvFile(name string) bool {
	return name == ".envrc" || path.Ext(name) == ".env" || strings.HasPrefix(name, ".env.")
}

func holdsSettings(name string) bool {
	return strings.HasPrefix(name, "config") || strings.HasPrefix(name, "settings")
}

func isSecretName(name string) bool {
	words := strings.FieldsFunc(strings.ToLower(name), func(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) })
	return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(secretWords, word) })
}
