package toolchain

import (
	"path"
	"slices"
)

// Cache is a directory that a tool fills with what it has downloaded or built.
type Cache struct {
	// Name identifies the cache among the lasting ones.
	Name string
	// Variable tells the tool where the cache is. It may be empty.
	Variable string
	// Usual is where the tool looks otherwise, beneath HOME.
	Usual string
	// Dir is the host's cache as the tool spells it, or empty if it may not be shown.
	Dir string
	// Exists says that the host has Dir.
	Exists bool
	// Use says what the tool makes of a cache that it cannot write to.
	Use Use
	// Pinned says that projects record the cache's path, which then has to be Dir inside too.
	Pinned bool
	// Lasting lists the entries that are only cached data, if there are others.
	Lasting []string
}

// Use is how far a tool can do with a read-only cache.
type Use uint8

const (
	// Writes is for a tool that needs to write to its cache.
	Writes Use = iota
	// ReadsOffline is for one that can read it, but then downloads nothing more. An empty cache
	// serves it better where there is a network.
	ReadsOffline
	// Reads is for one whose cache is worth having in any case.
	Reads
)

// Lasting returns the Lasting of the cache with this name.
func Lasting(name string) []string {
	for _, c := range caches {
		if c.Name == name {
			return c.Lasting
		}
	}
	return nil
}

var cargoHome = place{"CARGO_HOME", ".cargo"}

var caches = []struct {
	Cache
	// tools lists the programs that fill it.
	tools []string
	// secrets and settings lie in it.
	secrets, settings []string
}{
	// The clones' URLs may hold tokens.
	{Cache: Cache{Name: "go-mod", Variable: "GOMODCACHE", Usual: "go/pkg/mod", Use: Reads}, tools: []string{"go"}, secrets: []string{"cache/vcs"}},
	{Cache: Cache{Name: "go-build", Variable: "GOCACHE", Usual: ".cache/go-build"}, tools: []string{"go"}},
	{Cache: Cache{Name: "uv", Variable: "UV_CACHE_DIR", Usual: ".cache/uv"}, tools: []string{"uv"}},
	{Cache: Cache{Name: "pip", Variable: "PIP_CACHE_DIR", Usual: ".cache/pip"}, tools: []string{"python", "python3"}},
	{Cache: Cache{Name: "npm", Variable: "npm_config_cache", Usual: ".npm"}, tools: []string{"npm"}, secrets: []string{"_logs"}},
	{Cache: Cache{Name: PnpmStore, Usual: ".local/share/pnpm/store", Pinned: true}, tools: []string{"pnpm"}},
	{Cache: Cache{Name: "pnpm-metadata", Usual: ".cache/pnpm"}, tools: []string{"pnpm"}},
	{Cache: Cache{Name: "yarn", Usual: ".cache/yarn"}, tools: []string{"yarn"}},
	{Cache: Cache{Name: "yarn-berry", Usual: ".yarn/berry/cache"}, tools: []string{"yarn"}},
	{Cache: Cache{Name: "corepack", Variable: "COREPACK_HOME", Usual: ".cache/node/corepack", Use: ReadsOffline}, tools: []string{"corepack"}},
	{Cache: Cache{Name: "bun", Variable: "BUN_INSTALL_CACHE_DIR", Usual: ".bun/install/cache"}, tools: []string{"bun"}},
	{Cache: Cache{Name: "playwright", Variable: "PLAYWRIGHT_BROWSERS_PATH", Usual: ".cache/ms-playwright", Use: ReadsOffline}},
	{Cache: Cache{Name: "maven", Usual: ".m2/repository", Use: ReadsOffline}, tools: []string{"mvn", "java"}},
	{Cache: Cache{Name: "maven-wrapper", Usual: ".m2/wrapper", Use: ReadsOffline}, tools: []string{"java"}},
	{Cache: Cache{Name: "gradle", Usual: ".gradle/caches/modules-2"}, tools: []string{"java"}},
	{Cache: Cache{Name: "gradle-wrapper", Usual: ".gradle/wrapper"}, tools: []string{"java"}},
	{Cache: Cache{Name: "nuget", Variable: "NUGET_PACKAGES", Usual: ".nuget/packages"}, tools: []string{"dotnet"}},
	{
		Cache: Cache{Name: "cargo", Variable: cargoHome.variable, Usual: cargoHome.usual, Lasting: []string{"registry", "git"}}, tools: []string{"cargo"},
		secrets: []string{"credentials", "credentials.toml"}, settings: []string{"config", "config.toml"},
	},
}

// PnpmStore is the name of the cache that pnpm learns of only from its settings.
const PnpmStore = "pnpm"

func (f *finder) addCaches() {
	for _, known := range caches {
		c := known.Cache
		c.Dir = path.Clean(f.locateCache(c))
		r := f.resolve(c.Dir)
		c.Exists = r.isDir()
		if !c.Exists && !slices.ContainsFunc(known.tools, func(name string) bool { return f.tools[name] }) {
			continue
		}
		if !path.IsAbs(c.Dir) || f.planted(r) || f.tooWide(r.path) {
			c.Dir, c.Exists = "", false
		}
		if c.Exists || c.Pinned {
			f.keepLinks(r)
		}
		if c.Exists {
			for _, name := range known.secrets {
				f.Secrets = append(f.Secrets, r.path+"/"+name)
			}
			for _, name := range known.settings {
				f.Settings = append(f.Settings, r.path+"/"+name)
			}
		}
		f.Caches = append(f.Caches, c)
	}
}
