package settings

import (
	"slices"
	"strings"
)

// carryVariables carries the variables that are settings. Those that name a cache are left to
// the toolchains, and those that name a settings file are dealt with beside that file.
func (c *carrier) carryVariables() {
	f := &filter{carrier: c, origin: "the environment"}
	for _, entry := range c.Environ {
		name, value, _ := strings.Cut(entry, "=")
		t, key := toolOf(name)
		if value == "" || slices.Contains(c.Given, name) {
			continue
		}
		if t == nil {
			f.carryBuildVariable(name, value)
			continue
		}
		f.tool = &tool{keys: t.keys} // which expands neither variables nor ~ here
		k := f.kindOf(key)
		if k == location || (k == unknown && strings.HasPrefix(value, "/")) {
			continue
		}
		if k == installed {
			if at, _ := c.Inside(c.onHost(value)); at != "" {
				c.Env = append(c.Env, name+"="+at)
			}
			continue
		}
		var ok bool
		if strings.Contains(key, ":") && t == tools().npm {
			value, ok = f.npmEntry(key, value)
		} else {
			value, ok = f.entryOf(k, name, value)
		}
		if ok {
			c.Env = append(c.Env, name+"="+value)
		}
	}
	f.report()
}

// others holds the variables that share no prefix with the rest of their tool's.
var others = map[kind]string{
	plain: "gitconfignosystem gitattrnosystem gitsslnoverify gitlfsskipsmudge gitallowprotocol gitdefaulthash corepacknpmregistry " +
		"rustupdistserver rustupupdateroot rustcwrapper nvmnodejsorgmirror nodejsorgmirror mvnwrepourl",
	public: "gitauthorname gitauthoremail gitcommittername gitcommitteremail",
	flags:  "rustflags rustdocflags mavenopts gradleopts",
	certs:  "sslcertfile gitsslcainfo nodeextracacerts requestscabundle curlcabundle",
}

// toolOf returns the tool that reads a variable, and the key that it stands for.
func toolOf(name string) (*tool, string) {
	t, upper := tools(), strings.ToUpper(name)
	for _, p := range []struct {
		prefix string
		tool   *tool
	}{
		{"NPM_CONFIG_", t.npm}, {"PNPM_CONFIG_", t.npm}, {"YARN_", t.yarn}, {"BUN_CONFIG_", t.bun},
		{"PIP_", t.pip}, {"UV_", t.uv}, {"POETRY_", t.poetry}, {"CARGO_", t.cargo},
	} {
		if strings.HasPrefix(upper, p.prefix) && len(upper) == len(name) {
			return p.tool, name[len(p.prefix):]
		}
	}
	known := func(keys map[kind]string, key string) bool {
		key = normal(key)
		for _, list := range keys {
			if listed(list, key) {
				return true
			}
		}
		return false
	}
	switch key, isConda := strings.CutPrefix(name, "CONDA_"); {
	case name != upper:
	case isConda && known(t.conda.keys, key): // conda's others describe the active environment
		return t.conda, key
	case strings.HasPrefix(name, "BUNDLE_"):
		return t.bundler, name
	case (strings.HasPrefix(name, "GO") || strings.HasPrefix(name, "CGO_")) && known(t.golang.keys, name):
		return t.golang, name
	case known(others, name):
		return &tool{keys: others}, name
	}
	return nil, ""
}
