package toolchain

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
)

// A place is where a tool keeps something: the directory that a variable names, or else the usual
// one beneath HOME.
type place struct{ variable, usual string }

func (f *finder) locate(p place) string {
	if dir := os.Getenv(p.variable); dir != "" {
		return dir
	}
	if p.usual == "" {
		return ""
	}
	return f.hostPath(p.usual)
}

// knownPlaces adds to what following PATH finds. A compiled shim does not say where its programs
// are, and the symlinks of a workspace's own environment may not be followed.
var knownPlaces = []struct {
	place
	manager bool
}{
	{place{"GOROOT", ""}, false},
	{place{"GOBIN", ""}, false},
	{place{"JAVA_HOME", ""}, false},
	{place{"NVM_DIR", ".nvm"}, false},
	{place{"UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"}, false},
	{place{"UV_TOOL_DIR", ".local/share/uv/tools"}, false},
	{place{"VOLTA_HOME", ".volta"}, false},
	{place{"", ".local/bin"}, false},
	{place{"RUSTUP_HOME", ".rustup"}, true},
	{place{"PYENV_ROOT", ".pyenv"}, true},
	{place{"ASDF_DATA_DIR", ".asdf"}, true},
	{place{"MISE_DATA_DIR", ".local/share/mise"}, true},
}

func (f *finder) addKnownPlaces() {
	for _, known := range knownPlaces {
		dir := f.locate(known.place)
		shown := f.showNamed(dir)
		if shown == "" {
			continue
		}
		if known.variable != "" { // its default depends on HOME, which differs inside
			f.Env = append(f.Env, known.variable+"="+path.Clean(dir))
		}
		if known.manager {
			f.showManager(shown)
		}
	}
	f.showNamed(f.goPath() + "/bin")
	f.showNamed(f.locate(cargoHome) + "/bin")
}

// addUserSites shows what `pip install --user` has installed. Python finds it through a file in
// the sandbox's own user site, which stays writable.
func (f *finder) addUserSites() {
	base := f.locate(place{"PYTHONUSERBASE", ".local"})
	sites, _ := filepath.Glob(glob.Escape(base) + "/lib/python3*/site-packages")
	for _, site := range sites {
		if path.IsAbs(base) && f.showNamed(site) != "" {
			f.showEditables(site)
			name := ".local/lib/" + path.Base(path.Dir(site)) + "/site-packages/host.pth"
			// Python reads Go's quoted ASCII as the same string.
			f.HomeFiles[name] = fmt.Appendf(nil, "import site; site.addsitedir(%s)\n", strconv.QuoteToASCII(site))
		}
	}
}
