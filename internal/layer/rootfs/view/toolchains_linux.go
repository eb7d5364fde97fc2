package view

import (
	"cmp"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// toolchains is what WithToolchains found on the host.
type toolchains struct {
	toolDirs    []toolDir
	env         []string
	credentials []string
	settings    []string
}

type toolDir struct {
	path  string
	cache bool
	// through is the program on PATH that led to the directory, possibly by symlinks.
	through string
}

// programs are looked for along PATH, to find toolchains in unusual places.
var programs = []string{
	"go", "gofmt", "cargo", "rustc", "python", "python3", "pip", "uv", "uvx", "node", "npm", "npx", "pnpm", "yarn",
	"bun", "deno", "java", "javac", "mvn", "gradle", "ruby", "zig", "dotnet", "clang", "gcc", "cmake",
}

func (p *Policy) findToolchains() *toolchains {
	t := &toolchains{}
	home := p.CallerHome()
	inHome := func(rest string) string {
		if home == "" {
			return ""
		}
		return home + rest
	}
	cacheHome := cmp.Or(os.Getenv("XDG_CACHE_HOME"), inHome("/.cache"))
	dataHome := cmp.Or(os.Getenv("XDG_DATA_HOME"), inHome("/.local/share"))
	goPath, _, _ := strings.Cut(cmp.Or(os.Getenv("GOPATH"), inHome("/go")), ":")

	// add grants the directory that a variable names, or else its usual location. It
	// also sets the variable, because a tool's default depends on HOME, which differs in
	// the sandbox. It leaves out a cache that commands could not write to.
	add := func(variable, usual string, cache bool) string {
		dir := path.Clean(cmp.Or(os.Getenv(variable), usual))
		if info, err := os.Stat(dir); err != nil || !info.IsDir() || !path.IsAbs(dir) || p.tooWide(dir) || cache && !p.canCache(dir) {
			return ""
		}
		t.toolDirs = append(t.toolDirs, toolDir{path: dir, cache: cache})
		if variable != "" {
			t.env = append(t.env, variable+"="+dir)
		}
		return dir
	}
	add("GOROOT", "", false)
	add("GOBIN", "", false)
	add("", goPath+"/bin", false)
	add("RUSTUP_HOME", inHome("/.rustup"), false)
	// pyenv rewrites its shims after each pip install, which fails if it cannot.
	if dir := add("PYENV_ROOT", inHome("/.pyenv"), false); dir != "" {
		add("", dir+"/shims", true)
	}
	add("NVM_DIR", inHome("/.nvm"), false)
	add("JAVA_HOME", "", false)
	add("UV_PYTHON_INSTALL_DIR", dataHome+"/uv/python", false)
	add("UV_TOOL_DIR", dataHome+"/uv/tools", false)
	add("", inHome("/.local/bin"), false)
	// Go can read a module cache that it cannot write to. The other caches are of
	// no use read-only.
	modules := add("GOMODCACHE", goPath+"/pkg/mod", true)
	if modules == "" {
		modules = add("GOMODCACHE", goPath+"/pkg/mod", false)
	}
	if modules != "" {
		t.credentials = append(t.credentials, modules+"/cache/vcs") // clones, whose URLs may hold tokens
	}
	add("GOCACHE", cacheHome+"/go-build", true)
	add("UV_CACHE_DIR", cacheHome+"/uv", true)
	add("PIP_CACHE_DIR", cacheHome+"/pip", true)
	if dir := add("npm_config_cache", inHome("/.npm"), true); dir != "" {
		t.credentials = append(t.credentials, dir+"/_logs")
	}
	if dir := add("CARGO_HOME", inHome("/.cargo"), true); dir != "" {
		t.credentials = append(t.credentials, dir+"/credentials", dir+"/credentials.toml")
		t.settings = append(t.settings, dir+"/config", dir+"/config.toml")
	} else {
		add("", cmp.Or(os.Getenv("CARGO_HOME"), inHome("/.cargo"))+"/bin", false)
	}
	for _, variable := range []string{"GOTOOLCHAIN", "RUSTUP_TOOLCHAIN", "PYENV_VERSION"} {
		if value, ok := os.LookupEnv(variable); ok {
			t.env = append(t.env, variable+"="+value)
		}
	}
	t.toolDirs = append(t.toolDirs, p.findPrograms()...)
	return t
}

// canCache reports whether dir can be a copy-on-write cache.
func (p *Policy) canCache(dir string) bool {
	if !p.Overlays || p.WritesCache == nil {
		return p.Overlays
	}
	f, err := resolve(dir)
	if err != nil {
		return false
	}
	n := f.node(Overlay)
	n.Writable = true
	return p.WritesCache(n)
}

// tooWide reports whether granting dir would expose much more than a toolchain.
func (p *Policy) tooWide(dir string) bool {
	return slices.Contains([]string{"/", "/opt", "/var", "/srv", "/mnt", "/tmp", "/home", "/run"}, dir) ||
		slices.ContainsFunc(p.homes, func(home string) bool { return pathname.Within(home, dir) || dir == home+"/.local" })
}

func (p *Policy) findPrograms() []toolDir {
	var toolDirs []toolDir
	dirs := strings.Split(os.Getenv("PATH"), ":")
	for _, name := range programs {
		for _, dir := range dirs {
			program := dir + "/" + name
			if info, err := os.Stat(program); err != nil || !info.Mode().IsRegular() || !path.IsAbs(dir) {
				continue
			}
			if f, err := resolve(program); err == nil {
				// A program in "bin" needs the libraries beside that directory.
				prefix := f.path
				if bin := path.Dir(f.path); path.Base(bin) == "bin" && isToolPrefix(path.Dir(bin)) && !p.tooWide(path.Dir(bin)) {
					prefix = path.Dir(bin)
				}
				toolDirs = append(toolDirs, toolDir{path: prefix, through: program})
			}
			break
		}
	}
	return toolDirs
}

// isToolPrefix tells an installation from a project that merely has a bin directory.
func isToolPrefix(dir string) bool {
	return slices.ContainsFunc([]string{"lib", "libexec", "pkg", "share"}, func(name string) bool {
		_, err := os.Stat(dir + "/" + name)
		return err == nil
	})
}

// addToolchains adds the toolchain directories. It never overrides a grant, and follows
// no symlink that a command could have created, as in a workspace's own virtual
// environment on PATH.
func (b *builder) addToolchains() {
	if b.toolchains == nil {
		return
	}
	for _, t := range b.toolchains.toolDirs {
		f, err := resolve(t.path)
		if err != nil {
			continue
		}
		if t.through != "" {
			program, err := resolve(t.through)
			if err != nil || !pathname.Within(program.path, f.path) {
				continue
			}
			f.links = program.links
		}
		if b.planted(f.links) != nil || b.inHostile(f.path) || b.hidden.Cover(f.path) != nil {
			continue
		}
		b.links = append(b.links, f.links...)
		if n := b.nodes.Cover(f.path); n != nil && n.Shows() && (!t.cache || n.Path == f.path) {
			continue
		}
		n := f.node(Bind)
		n.Optional = true
		if t.cache {
			n.Kind, n.Writable = Overlay, true
		}
		b.nodes[n.Path] = n
	}
}
