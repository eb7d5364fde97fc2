package egress

import (
	"fmt"
	"strings"
)

// PyPI returns the hosts that pip, uv and Poetry download from.
func PyPI() []string { return []string{"pypi.org", "files.pythonhosted.org"} }

// NPM returns the hosts that npm, pnpm, Yarn and Corepack download from.
func NPM() []string {
	return []string{"registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com"}
}

// GoModules returns the hosts of Go's module proxy and checksum database. The
// proxy redirects large modules and toolchains to storage.googleapis.com. Anyone
// can own a bucket there, so only the proxy's own is allowed, by its path.
func GoModules() []string {
	return []string{"proxy.golang.org", "sum.golang.org", "storage.googleapis.com/proxy-golang-org-prod/*"}
}

// Crates returns the hosts that Cargo and rustup download from.
func Crates() []string {
	return []string{"crates.io", "index.crates.io", "static.crates.io", "static.rust-lang.org"}
}

// Maven returns the hosts of Maven Central, and of Gradle's plugins and wrapper.
// The wrapper is redirected to the releases of one repository on GitHub, which are
// allowed by their paths.
func Maven() []string {
	return []string{
		"repo.maven.apache.org", "repo1.maven.org", "plugins.gradle.org", "plugins-artifacts.gradle.org",
		"services.gradle.org", "downloads.gradle.org", "github.com/gradle/gradle-distributions/releases/download/*",
		"release-assets.githubusercontent.com/github-production-release-asset/696192900/*", // that repository's id
	}
}

// RubyGems returns the hosts that gem and Bundler download from.
func RubyGems() []string { return []string{"rubygems.org", "index.rubygems.org"} }

// Debian returns the hosts of Debian's main package archives.
func Debian() []string { return []string{"deb.debian.org", "security.debian.org"} }

// Ubuntu returns the hosts of Ubuntu's package archives.
func Ubuntu() []string {
	return []string{"archive.ubuntu.com", "*.archive.ubuntu.com", "security.ubuntu.com", "ports.ubuntu.com"}
}

// Alpine returns the host of Alpine's package archive.
func Alpine() []string { return []string{"dl-cdn.alpinelinux.org"} }

// GitHub returns the hosts for clones, archives, releases and LFS over HTTPS, and
// for the API. Anyone can own a repository there, so they also let data out.
func GitHub() []string {
	return []string{
		"github.com", "api.github.com", "codeload.github.com", "*.githubusercontent.com",
		"lfs.github.com", "github-cloud.s3.amazonaws.com",
	}
}

// Preset returns the hosts of a preset by its name: pypi, npm, go, crates,
// maven, rubygems, debian, ubuntu, alpine or github.
func Preset(name string) ([]string, error) {
	presets := []struct {
		name  string
		hosts func() []string
	}{
		{"pypi", PyPI}, {"npm", NPM}, {"go", GoModules}, {"crates", Crates}, {"maven", Maven},
		{"rubygems", RubyGems}, {"debian", Debian}, {"ubuntu", Ubuntu}, {"alpine", Alpine}, {"github", GitHub},
	}
	var names []string
	for _, p := range presets {
		if strings.EqualFold(name, p.name) {
			return p.hosts(), nil
		}
		names = append(names, p.name)
	}
	return nil, fmt.Errorf("egress: no preset %q; there are %s", name, strings.Join(names, ", "))
}
