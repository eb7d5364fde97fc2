package settings

import (
	"path"
	"strings"
	"sync"
)

// managers holds the package managers. Each list names the keys of a tool's own reference.
type managers struct {
	golang, npm, yarn1, yarn, pnpm, bun, pip, uv, poetry, cargo, maven, gradle, gem, bundler, conda *tool
}

var tools = sync.OnceValue(func() *managers {
	npmKeys := map[kind]string{
		plain: "access auditlevel before color cpu depth hoistpattern include initlicense inittype initversion installstrategy libc " +
			"lockfileversion loglevel message nodelinker nodeversion usenodeversion omit os packageimportmethod preid publichoistpattern " +
			"registry replaceregistryhost reporter resolutionmode saveprefix saveworkspaceprotocol linkworkspacepackages scope " +
			"scriptshell shell tag tagversionprefix minimumreleaseageexclude onlybuiltdependencies ignoredbuiltdependencies " +
			"verifydepsbeforerun catalogmode trustpolicy versiontagprefix versiongitmessage nodeoptions",
		public:    "initauthorname initauthoremail initauthorurl",
		location:  "cache logsdir tmp storedir cachedir statedir virtualstoredir cachefolder",
		installed: "prefix globaldir globalbindir globalfolder yarnofflinemirror",
		certs:     "cafile",
		pemText:   "ca",
		secret:    "cert certfile keyfile",
	}
	pythonKeys := map[kind]string{
		plain: "indexurl extraindexurl index defaultindex findlinks trustedhost allowinsecurehost insecurehost nobinary onlybinary " +
			"nobinarypackage nobuildpackage nobuildisolationpackage progressbar format upgradestrategy usefeature usedeprecated " +
			"rootuseraction existsaction platform pythonversion implementation abi name url indexstrategy resolution prerelease " +
			"forkstrategy excludenewer linkmode pythonpreference pythondownloads pythonplatform pythoninstallmirror pypyinstallmirror " +
			"requiredversion annotationstyle torchbackend addbounds python uploadedpriorto projectenvironment",
		location:  "cachedir src log",
		installed: "target prefix root",
		certs:     "cert",
		patterns:  "constraint buildconstraint",
		secret:    "clientcert",
	}
	return &managers{
		golang: &tool{name: "Go", format: rewriteGoEnv, keys: map[kind]string{
			plain: "goproxy gonoproxy goprivate gonosumdb goinsecure govcs go111module goexperiment goos goarch goamd64 goarm goarm64 " +
				"go386 gofips140 gotoolchain cgoenabled cc cxx ar pkgconfig",
			public:   "gosumdb",
			flags:    "goflags cgocflags cgocppflags cgocxxflags cgoldflags",
			location: "gopath gobin gocache gomodcache gotmpdir",
		}},
		npm:   &tool{name: "npm", format: rewriteNpmrc, keys: npmKeys, expands: true, tilde: true},
		pnpm:  &tool{name: "pnpm", format: rewriteYAML, keys: npmKeys, expands: true},
		yarn1: &tool{name: "Yarn", format: rewriteYarnrc, keys: npmKeys, expands: true},
		yarn: &tool{name: "Yarn", format: rewriteYAML, expands: true, keys: map[kind]string{
			plain: "registry npmregistryserver npmpublishregistry npmauditregistry npmpublishaccess nodelinker nmmode nmhoistinglimits " +
				"pnpmode pnpfallbackmode checksumbehavior compressionlevel defaultsemverrangeprefix defaultprotocol unsafehttpwhitelist " +
				"progressbarstyle npmminimalagegate npmpreapprovedpackages os cpu libc code level",
			location: "cachefolder globalfolder",
			certs:    "cafilepath httpscafilepath",
			secret:   "httpscertfilepath httpskeyfilepath",
		}},
		bun: &tool{name: "Bun", format: rewriteTOML, keys: map[kind]string{
			plain: "registry url auto linker loglevel shell print minimumreleaseageexcludes", location: "dir", installed: "globaldir globalbindir",
			certs: "cafile", pemText: "ca",
		}},
		pip:    &tool{name: "pip", format: rewritePip, keys: pythonKeys},
		uv:     &tool{name: "uv", format: rewriteTOML, keys: pythonKeys},
		poetry: &tool{name: "Poetry", format: rewriteTOML, keys: pythonKeys},
		cargo: &tool{name: "Cargo", format: rewriteTOML, keys: map[kind]string{
			plain: "index registry replacewith directory localregistry git branch tag path paths default protocol target linker rustc " +
				"rustdoc rustcwrapper rustcworkspacewrapper vcs color when frequency autocleanfrequency incompatiblerustversions " +
				"sslversion min max jobs optlevel debug splitdebuginfo strip lto panic inherits codegenbackend buildstd buildstdfeatures " +
				"browser registrydefault buildtarget buildrustcwrapper termcolor registriescratesioprotocol",
			public:    "rev",
			flags:     "rustflags rustdocflags runner buildrustflags",
			location:  "targetdir builddir",
			installed: "root installroot",
			certs:     "cainfo httpcainfo",
		}},
		maven: &tool{name: "Maven", format: rewriteMaven, empty: "<settings/>\n", keys: map[kind]string{
			plain: "id name url mirrorof mirroroflayouts layout updatepolicy checksumpolicy activeprofile plugingroup jdk family arch " +
				"version value exists missing protocol host nonproxyhosts",
			location: "localrepository",
		}},
		gradle: &tool{name: "Gradle", format: rewriteProperties},
		gem: &tool{name: "RubyGems", format: rewriteYAML, keys: map[kind]string{
			plain: "sources", flags: "gem install update", installed: "gemhome", certs: "sslcacert", secret: "sslclientcert",
		}},
		bundler: &tool{name: "Bundler", format: rewriteYAML, keys: map[kind]string{
			plain:     "bundlewith bundlewithout bundleonly bundlegemtest bundlegemci bundlegemlinter bundleversion",
			location:  "bundlebin bundlecachepath",
			installed: "bundlepath",
			certs:     "bundlesslcacert",
			secret:    "bundlesslclientcert",
		}},
		conda: &tool{name: "conda", format: rewriteYAML, expands: true, tilde: true, keys: map[kind]string{
			plain: "channels defaultchannels channelalias channelpriority allowlistchannels denylistchannels solver subdir " +
				"createdefaultpackages pinnedpackages disallowedpackages aggressiveupdatepackages repodatafns safetychecks pathconflict",
			location:  "pkgsdirs",
			installed: "envsdirs rootprefix",
			certs:     "sslverify",
			secret:    "clientsslcert",
		}},
	}
})

// carryPackageManagers puts each file where its tool looks by default, because the variables that
// move them on the host are not set inside.
func (c *carrier) carryPackageManagers() {
	t, config := tools(), c.configHome()
	same := func(t *tool, names ...string) {
		for _, name := range names {
			if rest, ok := strings.CutPrefix(name, ".config/"); ok {
				c.carry(config+"/"+rest, name, t)
			} else {
				c.carry(c.Home+"/"+name, name, t)
			}
		}
	}
	if c.getenv("GOENV") != "off" {
		c.carry(c.place(config+"/go/env", "GOENV"), ".config/go/env", t.golang)
	}

	c.carry(c.place(c.Home+"/.npmrc", "npm_config_userconfig", "NPM_CONFIG_USERCONFIG"), ".npmrc", t.npm)
	c.carryNamed("npm_config_globalconfig", "", t.npm)
	c.carryNamed("NPM_CONFIG_GLOBALCONFIG", "", t.npm)
	same(t.npm, ".config/pnpm/rc")
	same(t.pnpm, ".config/pnpm/config.yaml")
	same(t.yarn1, ".yarnrc")
	same(t.yarn, ".yarnrc.yml")
	if c.getenv("XDG_CONFIG_HOME") == "" || !c.carry(config+"/.bunfig.toml", ".bunfig.toml", t.bun) {
		same(t.bun, ".bunfig.toml")
	}

	same(t.pip, ".pip/pip.conf", ".config/pip/pip.conf")
	same(t.uv, ".config/uv/uv.toml")
	if c.getenv("PIP_CONFIG_FILE") == "/dev/null" { // which turns all of pip's files off
		c.Env = append(c.Env, "PIP_CONFIG_FILE=/dev/null")
	}
	c.carryNamed("PIP_CONFIG_FILE", "", t.pip)
	c.carryNamed("UV_CONFIG_FILE", ".toml", t.uv)
	c.carryConfigDirs()
	c.carry(c.place(config+"/pypoetry", "POETRY_CONFIG_DIR")+"/config.toml", ".config/pypoetry/config.toml", t.poetry)
	same(t.conda, ".condarc", ".conda/.condarc", ".conda/condarc", ".config/conda/.condarc", ".config/conda/condarc", ".mambarc")
	c.carryNamed("CONDARC", ".yml", t.conda)

	for _, name := range []string{"/config", "/config.toml"} {
		c.carry(c.place(c.Home+"/.cargo", "CARGO_HOME")+name, ".cargo"+name, t.cargo)
	}
	same(t.maven, ".m2/settings.xml")
	gradleHome := c.place(c.Home+"/.gradle", "GRADLE_USER_HOME")
	c.carry(gradleHome+"/gradle.properties", ".gradle/gradle.properties", t.gradle)
	c.noteGradleScripts(gradleHome)

	same(t.gem, ".gemrc", ".config/gem/gemrc")
	c.carryNamed("GEMRC", "", t.gem)
	c.carry(c.place(c.place(c.Home+"/.bundle", "BUNDLE_USER_HOME")+"/config", "BUNDLE_USER_CONFIG"), ".bundle/config", t.bundler)
	c.screenInstallations()
}

// carryConfigDirs carries the files of pip and uv in XDG_CONFIG_DIRS.
func (c *carrier) carryConfigDirs() {
	var dirs []string
	for dir := range strings.SplitSeq(c.getenv("XDG_CONFIG_DIRS"), ":") {
		pip := c.carry(path.Join(dir, "pip/pip.conf"), copyName(dir)+"/pip/pip.conf", tools().pip)
		if uv := c.carry(path.Join(dir, "uv/uv.toml"), copyName(dir)+"/uv/uv.toml", tools().uv); pip || uv {
			dirs = append(dirs, c.PrivateHome+"/"+copyName(dir))
		}
	}
	if dirs != nil {
		c.Env = append(c.Env, "XDG_CONFIG_DIRS="+strings.Join(append(dirs, "/etc/xdg"), ":"))
	}
}

// noteGradleScripts names Gradle's init scripts. They are programs, in which a credential cannot
// be told from the rest.
func (c *carrier) noteGradleScripts(home string) {
	for _, name := range []string{"/init.gradle", "/init.gradle.kts", "/init.d"} {
		if s, err := c.read(home + name); err == nil && len(s.Data)+len(s.Names) > 0 {
			if at, _ := c.Inside(home + name); at == "" {
				c.otherSettings = append(c.otherSettings, c.short(home+name))
			}
		}
	}
}

// screenInstallations masks the credentials in the settings of the system and of each toolchain.
func (c *carrier) screenInstallations() {
	t := tools()
	for _, prefix := range append([]string{"", "/usr/local"}, c.Prefixes...) {
		c.screen(prefix+"/etc/npmrc", t.npm)
	}
	for _, dir := range append([]string{"/etc", "/etc/xdg/pip"}, c.Prefixes...) {
		c.screen(dir+"/pip.conf", t.pip)
	}
	for _, dir := range append([]string{"/etc/conda"}, c.Prefixes...) {
		c.screen(dir+"/.condarc", t.conda)
	}
	for _, prefix := range c.Prefixes {
		c.screen(prefix+"/conf/settings.xml", t.maven)
	}
	c.screen("/etc/maven/settings.xml", t.maven)
	c.screen("/etc/uv/uv.toml", t.uv)
}
