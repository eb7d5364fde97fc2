package settings

import (
	"fmt"
	"io/fs"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

// memory is a Disk of files that commands cannot see.
type memory map[string]string

func (m memory) Read(name string) (Source, error) {
	data, ok := m[name]
	if !ok {
		return Source{}, fs.ErrNotExist
	}
	return Source{Path: name, Mode: 0o644, Data: []byte(data)}, nil
}

func (memory) Inside(string) (string, bool) { return "", false }

func host(files memory, environ ...string) Host {
	return Host{Disk: files, Environ: environ, Home: "/h", RealHome: "/h", PrivateHome: "/p"}
}

// carried returns a file of the home as commands get it, without the note at its top.
func carried(name, text string) string {
	got := string(Carry(host(memory{"/h/" + name: text})).Files[name].Content)
	if strings.HasPrefix(got, "#") {
		_, got, _ = strings.Cut(got, "\n")
	}
	return got
}

func everything(c *Carried) string {
	all := slices.Concat(c.Env, c.Warnings, c.Notes, slices.Collect(maps.Keys(c.Files)))
	for _, f := range c.Files {
		all = append(all, string(f.Content))
	}
	for _, m := range c.Masks {
		all = append(all, string(m.Content))
	}
	return strings.Join(all, "\n")
}

func TestURLs(t *testing.T) {
	const invalid = "https://removed.invalid/"
	for in, want := range map[string]string{
		"https://a.test:8443/repository/npm-proxy-eu-west-1/":           "",
		"https://a.test/@scope/x http://[::1]:80/ ssh://git@a.test/r":   "",
		"https://proxy.golang.org,direct":                               "",
		"sparse+https://a.test/index/":                                  "",
		"file:///tmp/TestSomething1234567890/001/wheels":                "",
		"https://pypi.fury.io/me/":                                      "",
		"https://pkgs.dev.azure.com/o/_packaging/feed@Local/npm/":       "",
		"https://my-123456789012.d.codeartifact.test/pypi/MyTeamStore/": "",
		"https://me:pw@a.test/r":                                        "https://a.test/r",
		"https://pw@a.test":                                             "https://a.test",
		"https://me:p@w@a.test":                                         "https://a.test",
		"https://me%40x.test:p%2Fw@a.test/":                             "https://a.test/",
		"https://me%3Apw%40a.test/":                                     "https://a.test/",
		"ssh://me:pw@a.test/r":                                          "ssh://a.test/r",
		"https://a.test/simple?t=pw#pw":                                 "https://a.test/simple",
		"https://me:p,w@a.test,https://me:p|w@b.test?t=pw|direct":       "https://a.test,https://b.test|direct",
		"https://a.test/t/pw/channel":                                   "https://a.test/t/removed/channel",
		"https://a.test/x;jsessionid=pw/":                               "https://a.test/removed/",
		"https://pypi.fury.io/pw/me/":                                   "https://pypi.fury.io/removed/me/",
		"https://dl.cloudsmith.io/pw/me/r/":                             "https://dl.cloudsmith.io/removed/me/r/",
		"https://a.test/0f8fad5b-d9cb-469f-a165-70867728950e/npm/":      "https://a.test/removed/npm/",
		"https://a.test/aB3dE5fG7hJ9kL1m/":                              "https://a.test/removed/",
		"https://a.test/%67hp_dummydummydummy/":                         "https://a.test/removed/",
		"https://me:p/w@a.test/":                                        invalid,
		"https://me:123/w@a.test/":                                      invalid,
		"https://p/w@a.test/":                                           invalid,
		"https://me:p#w@a.test/":                                        invalid,
		"https://me:p w@a.test/":                                        invalid,
		"https://me:p@s w@a.test/":                                      invalid,
		"https://mirror.test/https://pw@a.test/":                        invalid,
	} {
		if want == "" {
			want = in
		}
		if got, _, hosts := cleanURLs(in); got != want || (hosts != nil) != (in != want) {
			t.Errorf("%s gave %s, and the hosts %q", in, got, hosts)
		}
	}
}

var samples = []struct{ name, in, want string }{
	{
		".gitconfig",
		"# pw\n[User]\n\tName = \"A \\\"B\\\"\"  C ; pw\n[core] autocrlf=input\n\tbare\n[alias]\n\tlg = log --author=me \\\n--format='%Cred%h'\n" +
			"\tup = !git fetch && git rebase @{u}\n\tci = !curl -u me:pw a.test\n[github]\n\tx = pw\n" +
			"[url \"https://pw@a.test/\"]\n\tinsteadOf = git@a.test:\n[filter \"c\"]\n\tclean = crypt --password pw\n[http]\n\tproxy = p.test:80\n",
		"[user]\n\tname = \"A \\\"B\\\"  C\"\n[core]\n\tautocrlf = \"input\"\n\tbare\n[alias]\n\tlg = \"log --author=me --format='%Cred%h'\"\n" +
			"\tup = \"!git fetch && git rebase @{u}\"\n[url \"https://a.test/\"]\n\tinsteadof = \"git@a.test:\"\n[filter \"c\"]\n\trequired = \"true\"\n",
	},
	{
		".config/go/env",
		"GOPROXY=https://me:pw@a.test,direct\nGOPRIVATE=*.a.test,github.com/me/*\nGOFLAGS=-mod=mod -ldflags=-X=main.token=pw\nGOAUTH=echo pw\nGOCACHE=/x\n",
		"GOPROXY=https://a.test,direct\nGOPRIVATE=*.a.test,github.com/me/*\nGOFLAGS=-mod=mod\n",
	},
	{
		".npmrc",
		"; pw\nregistry = \"https://a.test/\"\n@auth:registry=https://b.test/ # pw\n//b.test/:_authToken=pw\n_auth=pw\nmine=pw\npw\nsave-exact\nfund=false\n" +
			"https-proxy=http://p.test\nprefix=~/.npm-global\nelectron_mirror=https://m.test/\n@f:registry=https://f.test/${X}/\n",
		"registry=https://a.test/\n@auth:registry=https://b.test/\nsave-exact=true\nfund=false\nprefix=~/.npm-global\nelectron_mirror=https://m.test/\n" +
			"@f:registry=https://f.test/removed/\n",
	},
	{
		".yarnrc", "# pw\nregistry \"https://me:pw@a.test\"\n\"@s:registry\" \"https://b.test\"\n\"//a.test/:_authToken\" pw\nstrict-ssl false\n",
		"\"registry\" \"https://a.test\"\n\"@s:registry\" \"https://b.test\"\n\"strict-ssl\" false\n",
	},
	{
		".yarnrc.yml",
		"npmRegistryServer: &r \"https://a.test\" # pw\nnpmScopes:\n  s:\n    npmRegistryServer: *r\n    npmAuthToken: >\n      pw\n" +
			"npmRegistries:\n  //a.test:\n    npmAuthIdent: me:pw\n",
		"npmRegistryServer: \"https://a.test\"\nnpmScopes:\n    s:\n        npmRegistryServer: \"https://a.test\"\n",
	},
	{
		".bunfig.toml", "[install]\nregistry = { url = \"https://a.test\", token = \"pw\" }\n[install.scopes]\ns = \"https://me:pw@b.test\"\n",
		"[install]\n[install.registry]\nurl = 'https://a.test'\n\n[install.scopes]\ns = 'https://b.test'\n",
	},
	{
		".config/pip/pip.conf",
		"[global]\n# pw\nindex-url: https://me:pw@a.test/simple\nextra_index_url =\n  https://pw@b.test\n\n  https://c.test\ntimeout = 60\nmine = x\n  pw\n",
		"[global]\nindex-url = https://a.test/simple\nextra_index_url = \n    https://b.test\n    https://c.test\ntimeout = 60\n",
	},
	{
		".config/uv/uv.toml", "publish-token = '''\npw'''\n[[index]]\nname = 'a'\nurl = \"https://me:p\\u0077@a.test\"\ndefault = true\n",
		"[[index]]\ndefault = true\nname = 'a'\nurl = 'https://a.test'\n",
	},
	{
		".cargo/config.toml",
		"registries.a = { index = 'sparse+https://a.test/', token = 'pw', credential-provider = ['x', 'pw'] }\n[env]\nA = { value = 'pw', force = true }\n" +
			"[source.rsproxy]\nreplace-with = 'a'\n[alias]\np = ['publish', '--token', 'pw']\n",
		"[registries]\n[registries.a]\nindex = 'sparse+https://a.test/'\n\n[source]\n[source.rsproxy]\nreplace-with = 'a'\n",
	},
	{
		".m2/settings.xml",
		"<?xml version='1.0' encoding='ISO-8859-1'?>\n<settings xmlns='x'><!-- pw -->\n<servers><server><id>a</id><password>pw</password></server></servers>\n" +
			"<mirrors><mirror a='pw'><url><![CDATA[https://me:pw@a.test]]></url><mirrorOf>*,!b</mirrorOf></mirror></mirrors>\n" +
			"<profiles><profile><properties><mine>pw</mine><skipTests>true</skipTests></properties></profile></profiles></settings>\n",
		"<settings>\n  <mirrors>\n    <mirror>\n      <url>https://a.test</url>\n      <mirrorOf>*,!b</mirrorOf>\n    </mirror>\n  </mirrors>\n" +
			"  <profiles>\n    <profile>\n      <properties>\n        <skipTests>true</skipTests>\n      </properties>\n    </profile>\n  </profiles>\n</settings>\n",
	},
	{
		".gradle/gradle.properties",
		"! pw\norg.gradle.jvmargs = -Xmx2g \\\n  -Dfile.encoding=UTF-8 -Dmine=pw -Dhttp.proxyHost=p.test\nmine pw\nrepo:https\\://pw@a.test\nsigning.pin=1234\norg.gradle.caching=true\n",
		"org.gradle.jvmargs=-Xmx2g -Dfile.encoding=UTF-8\nrepo=https://a.test\norg.gradle.caching=true\n",
	},
	{
		".gemrc", "---\n:sources:\n- https://pw@a.test/\ngem: --no-document\n:rubygems_api_key: pw\n",
		":sources:\n    - https://a.test/\ngem: --no-document\n",
	},
	{
		".bundle/config", "---\nBUNDLE_A__TEST: \"me:pw\"\nBUNDLE_MIRROR__HTTPS://RUBYGEMS__ORG/: \"https://a.test\"\nBUNDLE_JOBS: \"4\"\n",
		"BUNDLE_MIRROR__HTTPS://RUBYGEMS__ORG/: \"https://a.test\"\nBUNDLE_JOBS: \"4\"\n",
	},
	{
		".condarc", "channels: [conda-forge, 'https://a.test/t/pw/c']\nproxy_servers:\n  http: http://p.test\nalways_yes: yes\n",
		"channels:\n    - conda-forge\n    - 'https://a.test/t/removed/c'\nalways_yes: yes\n",
	},
	{".config/git/ignore", "# pw\n*.secret\n\\#x\n!keep\n", "*.secret\n\\#x\n!keep\n"},
}

func TestFormats(t *testing.T) {
	for _, s := range samples {
		for how, in := range map[string]string{
			"plain": s.in, "with a BOM": "\ufeff" + s.in, "with CRLF": strings.ReplaceAll(s.in, "\n", "\r\n"),
			"without the last newline": strings.TrimSuffix(s.in, "\n"), "twice": s.want,
		} {
			got := strings.ReplaceAll(carried(s.name, in), "\r", "")
			if strings.TrimSpace(got) != strings.TrimSpace(s.want) {
				t.Errorf("%s, %s:\n%s\nwant\n%s", s.name, how, got, s.want)
			}
		}
	}
}

func TestFileThatDoesNotParseIsLeftOut(t *testing.T) {
	bomb := "a: &a [1,1,1,1,1,1,1,1,1]\n"
	for c := 'b'; c < 'k'; c++ {
		bomb += fmt.Sprintf("%c: &%[1]c [%s]\n", c, strings.Repeat(fmt.Sprintf("*%c,", c-1), 9))
	}
	for name, text := range map[string]string{
		".gitconfig": "[user]\nname = \"hunter2\n", ".cargo/config.toml": "token = hunter2", ".yarnrc.yml": "a: [hunter2", ".condarc": bomb,
		".m2/settings.xml": "<settings><hunter2></settings>", ".pip/pip.conf": "hunter2", ".npmrc": "\xff\xfeh\x00u\x00",
		".config/uv/uv.toml": "a = " + strings.Repeat("[", 100_000),
	} {
		c := Carry(host(memory{"/h/" + name: text}))
		if got := string(c.Files[name].Content); len(c.Warnings) != 1 || got != "" && got != "<settings/>\n" || strings.Contains(everything(c), "hunter2") {
			t.Errorf("%s gave %q", name, everything(c))
		}
	}
}

func TestVariables(t *testing.T) {
	kept := []string{
		"GOPROXY=off", "GONOSUMDB=a.test", "GOSUMDB=sum.golang.org+033de0ae+Ac4zctda0e5eza+HJyk9SxEdh+s3Ux18htTTAD8OuAn8", "CGO_ENABLED=0",
		"NPM_CONFIG_REGISTRY=https://a.test", "npm_config_@s:registry=https://b.test", "PIP_NO_INDEX=1", "UV_INDEX=a=https://a.test https://b.test",
		"CARGO_REGISTRIES_A_INDEX=sparse+https://a.test/", "GIT_AUTHOR_EMAIL=1234567+a@users.test", "CONDA_CHANNELS=a,b",
	}
	dropped := []string{
		"GOOGLE_KEY=x", "GOPATH=/h/go", "npm_config_cache=/h/.npm", "npm_config_proxy=http://p.test", "PIP_PROXY=p.test:80", "UV_INDEX_A_PASSWORD=1234",
		"CONDA_SHLVL=1", "GIT_DIR=x", "npm_config_//a.test/:_authToken=x", "BUNDLE_A__TEST=x", "YARN_MINE=x", "HTTPS_PROXY=http://p.test",
	}
	if got := Carry(host(nil, slices.Concat(kept, dropped)...)).Env; !slices.Equal(got, kept) {
		t.Errorf("got %q", got)
	}
}

func TestVariablesOfCompilersAndRuntimes(t *testing.T) {
	for _, c := range []struct {
		in, out string
		warns   bool
	}{
		{in: "CC=ccache clang", out: "CC=ccache clang"},
		{in: "CFLAGS=-O2 -DNDEBUG -DLEVEL=2 -I/gone", out: "CFLAGS=-O2 -DNDEBUG -DLEVEL=2 -I/gone"},
		{in: "NODE_OPTIONS=--max-old-space-size=8192", out: "NODE_OPTIONS=--max-old-space-size=8192"},
		{in: "SOURCE_DATE_EPOCH=1700000000", out: "SOURCE_DATE_EPOCH=1700000000"},
		{in: "PYTHONOPTIMIZE=2", out: "PYTHONOPTIMIZE=2"},
		{in: "NUMBA_NUM_THREADS=1", out: "NUMBA_NUM_THREADS=1"},
		{in: "JAVA_TOOL_OPTIONS=-Xmx1g -Ddb.password=hunter2", out: "JAVA_TOOL_OPTIONS=-Xmx1g", warns: true},
		{in: "CFLAGS=-DLICENCE=hunter2", warns: true},
		{in: "PYTEST_ADDOPTS=--password hunter2", warns: true},
		{in: "NODE_OPTIONS=--require /h/debugger.js", warns: true},
		{in: "PYTHON_MINE=hunter2"},
		{in: "COREPACK_NPM_PASSWORD=1234"},
		{in: "NODE_CHANNEL_FD=3"},
	} {
		got := Carry(host(memory{"/h/debugger.js": ""}, c.in))
		if env := strings.Join(got.Env, "\n"); env != c.out || (len(got.Warnings) > 0) != c.warns {
			t.Errorf("%s: got %q, with the warnings %q", c.in, env, got.Warnings)
		}
	}
	if got := Carry(host(nil, "MAKEFLAGS=-j2 --jobserver-fds=3,4", "MAKELEVEL=1")); len(got.Env)+len(got.Warnings) > 0 {
		t.Errorf("under make: %q, %q", got.Env, got.Warnings)
	}
}

func TestWhatThePolicyChanges(t *testing.T) {
	h := host(memory{"/h/.npmrc": "registry=${R}/npm/\n//a.test/:_authToken=${T}\nproxy=http://me:pw@p.test\ncafile=ca.pem\n"}, "R=https://pw@a.test", "T=pw")
	want := func(text string) {
		t.Helper()
		if _, got, _ := strings.Cut(string(Carry(h).Files[".npmrc"].Content), "\n"); got != text {
			t.Errorf("got %q, want %q", got, text)
		}
	}
	want("registry=https://a.test/npm/\ncafile=ca.pem\n")
	h.Given, h.HostNetwork, h.OwnTrust = []string{"T"}, true, true
	want("registry=https://a.test/npm/\n//a.test/:_authToken=${T}\nproxy=http://p.test\n")
}

func TestIncludesAreBounded(t *testing.T) {
	c := Carry(host(memory{"/h/.gitconfig": strings.Repeat("[include]\npath = .gitconfig\n", 100)}))
	if len(c.Warnings) == 0 || len(c.Masks) > maxFiles+1 {
		t.Errorf("%d files were read, with the warnings %q", len(c.Masks), c.Warnings)
	}
}

func TestGitReadsWhatWeRead(t *testing.T) {
	git := testenv.Program(t, "git")
	list := func(text string) (string, bool) {
		cmd := exec.Command(git, "config", "--list", "--null", "--file", "-")
		cmd.Stdin = strings.NewReader(text)
		out, err := cmd.Output()
		return string(out), err == nil
	}
	for _, text := range []string{
		samples[0].in, "[a.B.c]k=v\n[a \"x\\\\y\\\"z\\q\"]\nk = \" a \" b \"\" \nl=\nm\n", "[a]k = a\\tb\\n\\b\\\n\n[b][c]k=#\n", "[a]\r\nk=v\\\r\nw\r\nl\r\n",
		"[a]\nk=\\q", "[a\n", "[a]\n1=2", "[a]\nk v", "[a \"b\" ]\n", "[a]\nk # c\n",
	} {
		want, valid := list(text)
		entries, ok := parseGit(text)
		if got, _ := list(writeGit(entries)); ok != valid || ok && got != want {
			t.Errorf("%q gave %q (%v), and git reads %q (%v)", text, got, ok, want, valid)
		}
	}
}

// Whatever a file holds, it neither panics a parser nor becomes one that does not parse.
func FuzzFormats(f *testing.F) {
	for i, s := range samples {
		f.Add(uint8(i), s.in)
	}
	f.Fuzz(func(t *testing.T, which uint8, text string) {
		name := samples[int(which)%len(samples)].name
		first := Carry(host(memory{"/h/" + name: text}))
		if again := Carry(host(memory{"/h/" + name: string(first.Files[name].Content)})); first.Warnings == nil && again.Warnings != nil {
			t.Errorf("%s: %q became %q: %q", name, text, first.Files[name].Content, again.Warnings)
		}
	})
}

// Whatever else a password holds, its two ends stay out.
func FuzzPasswords(f *testing.F) {
	for _, middle := range []string{"", "@", "/", "#", "?", " ", ",", ";", "%40", "\"", "://", "@a.test/", "|https://"} {
		f.Add(middle)
	}
	f.Fuzz(func(t *testing.T, middle string) {
		if strings.ContainsFunc(middle, func(r rune) bool { return r < ' ' || r > '~' }) || strings.Contains(middle, "hunter2") {
			return
		}
		password := "hunter2" + middle + "hunter2"
		url := "https://me:" + password + "@a.test/simple"
		c := Carry(host(memory{
			"/h/.gitconfig":         "[url " + quoteGit(url) + "]\ninsteadOf = " + quoteGit(url) + "\n[http]\nextraHeader = " + quoteGit(password),
			"/h/.npmrc":             "registry=" + quoteJSON(url) + "\n@s:registry=" + url + "\n_auth=" + password + "\nmine=" + quoteJSON(password),
			"/h/.pip/pip.conf":      "[global]\nindex-url = " + url,
			"/h/.cargo/config.toml": "[registries.a]\nindex = " + quoteJSON(url) + "\ntoken = " + quoteJSON(password),
			"/h/.condarc":           "channels:\n- " + quoteJSON(url),
		}, "GOPROXY="+url+",direct", "UV_INDEX=a="+url+" https://b.test"))
		if all := everything(c); strings.Contains(all, "hunter2") {
			t.Errorf("%q stayed in\n%s", password, all)
		}
	})
}
