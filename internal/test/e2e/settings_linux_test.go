package e2e

import (
	"cmp"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// settingsHome gives the test a home with these files, and none of the machine's own settings.
func settingsHome(t *testing.T, files map[string]string) string {
	home := makeTree(t, files)
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if slices.ContainsFunc([]string{"GO", "GIT_", "NPM_", "PIP_", "UV_", "CARGO_", "XDG_", "MAVEN_", "GRADLE_", "GNUPG", "REQUESTS_", "CURL_"}, func(prefix string) bool {
			return strings.HasPrefix(strings.ToUpper(name), prefix)
		}) {
			t.Setenv(name, "")
			os.Unsetenv(name)
		}
	}
	t.Setenv("HOME", home)
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	return home
}

func withSettings(t *testing.T, opts ...sandbox.Option) *sandbox.Sandbox {
	return newSandbox(t, append(slices.Clone(opts), sandbox.WithToolchains())...)
}

func eachConfinedMode(t *testing.T, test func(t *testing.T, opts ...sandbox.Option)) {
	for _, m := range modes[:2] {
		t.Run(m.name, func(t *testing.T) { test(t, m.opts...) })
	}
}

func warnsOf(sb *sandbox.Sandbox, words string) bool {
	return slices.ContainsFunc(sb.Report().Warnings, func(text string) bool { return strings.Contains(text, words) })
}

// Each file has a setting that must arrive, with kept.test in it, among credentials with hunter2.
var plantedSettings = map[string]string{
	".gitconfig": `# old: hunter2
[user]
	email = me@kept.test ; hunter2
	pw = hunter2
[url "https://hunter2@a.test/"]
	insteadOf = https://me:hunter2@b.test/
[http "https://me:hunter2@a.test"] EXTRAHEADER = "X-Mine: \
hunter2"
	proxy = me:hunter2@p.test:80
[credential]
	helper = "!f() { echo hunter2; }; f"
[github]
	mine = hunter2
[sendemail]
	smtpPass = hunter2
[alias]
	a = !curl -H 'X: hunter2' a.test
	b = !MINE=hunter2 deploy
	c = -c http.extraHeader='Authorization: Basic hunter2' push
	d = push https://hunter2@a.test/r
	e = !deploy ghp_hunter2hunter2
	f = config github.token hunter2
[core]
	sshCommand = sshpass -p hunter2 ssh
	excludesFile = ~/ignore
	hooksPath = ~/hooks
	attributesFile = ~/.ssh/id
[commit]
	template = ~/template
[include]
	path = more
[includeIf "hasconfig:remote.*.url:https://hunter2@a.test/**"]
	path = more
`,
	"more":                   "[remote \"a\"]\n\turl = https://kept.test/r?private_token=hunter2\n",
	"ignore":                 "# hunter2\nkept.test\n",
	"template":               "kept.test\n# token: hunter2\n",
	"hooks/pre-commit":       "#!/bin/sh\n# API_TOKEN=hunter2\necho kept.test\n",
	"hooks/pre-push":         "#!/bin/sh\n# kept.test\nAPI_TOKEN=hunter2 notify\n",
	".ssh/id":                "hunter2",
	".git-credentials":       "https://me:hunter2@a.test\n",
	".config/git/config":     "[lfs]\n\turl = https://me%40a:hunter2%21@kept.test/\n",
	".config/git/attributes": "#hunter2\nkept.test -text\n",
	".config/go/env":         "# hunter2\nGOPROXY=https://me:hunter2@kept.test,https://hunter2@a.test|direct\nGOAUTH=echo hunter2\nGOFLAGS=-ldflags=-X=a.apiKey=hunter2\n",
	".npmrc":                 "->dotfiles/npmrc",
	"dotfiles/npmrc": "\ufeffregistry=https://kept.test/\r\n//kept.test/:_authToken=hunter2\r\n//a.test/:_password = \"hunter2\"\r\n_auth=hunter2\r\n" +
		";hunter2\r\nhunter2\r\nhunter2==\r\nmine=hunter2\r\nkey=\"-----BEGIN PRIVATE KEY-----\\nhunter2\"\r\n@a:registry=https://a.test/${MINE}/\r\n@b:registry=${MINE}",
	".config/pnpm/rc":              "registry=https://me:hunter2@kept.test/\n//a.test/:tokenHelper=/bin/echo hunter2\n",
	".config/pnpm/config.yaml":     "registry: https://hunter2@kept.test/\n_auth: hunter2\n",
	".yarnrc":                      "registry \"https://kept.test\"\n\"//kept.test/:_authToken\" \"hunter2\"\npassword hunter2\n",
	".yarnrc.yml":                  "npmRegistryServer: https://kept.test\nnpmAuthToken: \"${T:-hunter2}\"\nnpmScopes:\n  a: {npmAuthIdent: 'me:hunter2'}\nmine: |\n  x\n  hunter2\n",
	".bunfig.toml":                 "[install.scopes]\na = { url = 'https://kept.test', username = 'hunter2', password = 'hunter2' }\n",
	".pip/pip.conf":                "[global]\nindex-url = https://me:hun#ter2hunter2@a.test/\ntrusted-host = kept.test\n",
	".config/pip/pip.conf":         "[global]\nextra-index-url =\n  https://kept.test\n  https://__token__:hunter2@a.test\n[x]\npassword: a\n  hunter2\n",
	".config/uv/uv.toml":           "publish-token = 'hunter2'\n[[index]]\nurl = 'https://kept.test/?k=hunter2'\n[config-settings]\nname = 'hunter2'\n",
	".config/pypoetry/config.toml": "[repositories.a]\nurl = 'https://kept.test'\n[pypi-token]\nname = 'hunter2'\n",
	".condarc":                     "channels:\n  - https://kept.test/t/hunter2/c # hunter2\nanaconda_token: hunter2\n",
	".cargo/config.toml": "# hunter2\n[registries.a]\nindex = 'sparse+https://kept.test/'\n\"token\" = \"\"\"\nhunter2\"\"\"\n" +
		"credential-provider = ['cargo:token-from-stdout', 'echo', 'hunter2']\n[env]\nMINE = 'hunter2'\n",
	".cargo/credentials.toml": "token = 'hunter2'",
	".m2/settings.xml": `<settings><!-- hunter2 --><servers><server><id>a</id><password>hunter2</password><configuration><httpHeaders><property>
<name>X</name><value>hunter2</value></property></httpHeaders></configuration></server></servers>
<proxies><proxy><host>p.test</host><username>hunter2</username><password>hunter2</password></proxy></proxies>
<mirrors><mirror><url>https://me:hunter2&#64;kept.test</url></mirror></mirrors>
<profiles><profile><properties><gpg.passphrase>hunter2</gpg.passphrase><mine>hunter2</mine></properties></profile></profiles></settings>`,
	".m2/settings-security.xml": "<settingsSecurity><master>hunter2</master></settingsSecurity>",
	".gradle/gradle.properties": "repo=https://kept.test\nmine hunter2\nnexus\\u0050assword:\\\n hunter2\nsystemProp.http.proxyPassword=hunter2\norg.gradle.jvmargs=-Dx=hunter2\n",
	".gradle/init.gradle":       "password = 'hunter2'",
	".gemrc":                    ":sources:\n- https://hunter2@kept.test/\nhttps://a.test: hunter2\ngem: --key hunter2\n",
	".bundle/config":            "BUNDLE_MIRROR__ALL: https://kept.test\nBUNDLE_A__TEST: hunter2\nBUNDLE_HTTPS://ME:hunter2@A__TEST/: 'true'\n",
}

var plantedVariables = []string{
	"GONOSUMDB=kept.test", "GOPROXY=https://me:hunter2@kept.test", "npm_config_registry=https://hunter2@kept.test", "PIP_INDEX_URL=https://me:hunter2@kept.test",
	"UV_INDEX=a=https://kept.test?k=hunter2", "CARGO_REGISTRIES_A_INDEX=https://hunter2@kept.test", "YARN_REGISTRY=https://hunter2@kept.test",
	"GIT_CONFIG_COUNT=2", "GIT_CONFIG_KEY_0=http.extraheader", "GIT_CONFIG_VALUE_0=hunter2", "GIT_CONFIG_KEY_1=url.https://hunter2@a.test/.insteadOf", "GIT_CONFIG_VALUE_1=x",
	"MINE=hunter2", "GOAUTH=hunter2", "NPM_TOKEN=hunter2", "NPM_CONFIG__AUTH=hunter2", "npm_config_//a.test/:_authToken=hunter2", "npm_config_mine=hunter2",
	"UV_INDEX_A_PASSWORD=hunter2", "UV_INDEX_A_USERNAME=hunter2", "UV_PUBLISH_TOKEN=hunter2", "PIP_PROXY=me:hunter2@p.test", "CARGO_REGISTRY_TOKEN=hunter2",
	"YARN_NPM_AUTH_IDENT=hunter2", "BUN_CONFIG_TOKEN=hunter2", "BUNDLE_A__TEST=hunter2", "POETRY_PYPI_TOKEN_A=hunter2", "CONDA_TOKEN=hunter2", "ORG_GRADLE_PROJECT_a=hunter2",
}

func TestSettingsCarryNoCredential(t *testing.T) {
	home := settingsHome(t, plantedSettings)
	for _, entry := range plantedVariables {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	want := -1 // the hook that has a credential is replaced
	for name, text := range plantedSettings {
		if strings.Contains(text, "kept.test") {
			want++
		}
		if name != ".npmrc" && !strings.Contains(text, "hunter2") {
			t.Errorf("%s has no credential", name)
		}
	}
	eachConfinedMode(t, func(t *testing.T, opts ...sandbox.Option) {
		for _, network := range [][]sandbox.Option{nil, {sandbox.WithHostNetwork()}} {
			sb := withSettings(t, slices.Concat(opts, network, []sandbox.Option{sandbox.WithExplain()})...)
			wantOutput(t, sb, "", `grep -Rs hunter2 ~ "$1" "$1/.cargo" /.sandbox; env | grep hunter2; true`, home)
			wantOutput(t, sb, fmt.Sprint(want, "\n7"), `grep -Rls kept.test ~ | wc -l; env | grep -c kept.test`)
			if warnsOf(sb, "hunter2") || !warnsOf(sb, "kept.test") || !warnsOf(sb, "may answer 401") {
				t.Errorf("the warnings are %q", sb.Report().Warnings)
			}
		}
		if sb := withSettings(t, opts...); warnsOf(sb, "401") {
			t.Errorf("every run is told %q", sb.Report().Warnings)
		}
		wantOutput(t, newSandbox(t, opts...), "", `grep -Rs kept.test ~; env | grep kept.test; true`)
	})
}

func TestSettingsInAGrantLoseTheirCredentials(t *testing.T) {
	home := settingsHome(t, plantedSettings)
	const script = `cd "$1"; grep -lr hunter2 .m2 .config; grep -c kept.test ~/.m2/settings.xml`
	wantOutput(t, withSettings(t, sandbox.WithReadOnly(home+"/.m2", home+"/.config/uv")), "1", script, home)
	wantOutput(t, withSettings(t, sandbox.WithReadOnly(home+"/.gemrc")), "3", `grep -c hunter2 ~/.gemrc`)
}

func TestSettingsFollowTheirVariables(t *testing.T) {
	const npm, pip = "registry=https://%s.test\n", "[global]\nindex-url=https://%s.test\n"
	home := settingsHome(t, map[string]string{
		".gitconfig": "[user]\nname=unused.test", ".npmrc": fmt.Sprintf(npm, "unused"), ".config/pip/pip.conf": fmt.Sprintf(pip, "unused"),
		"git": "[user]\nname=git.test", "npm": fmt.Sprintf(npm, "npm"), "pip": fmt.Sprintf(pip, "pip"), "go": "GOPROXY=https://go.test",
		"xdg/pip/pip.conf": fmt.Sprintf(pip, "xdg"), "xdg/git/ignore": "ignore.test",
	})
	for name, file := range map[string]string{"GIT_CONFIG_GLOBAL": "git", "NPM_CONFIG_USERCONFIG": "npm", "PIP_CONFIG_FILE": "pip", "GOENV": "go", "XDG_CONFIG_HOME": "xdg"} {
		t.Setenv(name, home+"/"+file)
	}
	t.Setenv("GOPROXY", "https://outside.test")
	eachMode(t, func(t *testing.T, opts ...sandbox.Option) {
		sb := withSettings(t, append(opts, sandbox.WithEnv("GOPROXY=off"))...)
		wantOutput(t, sb, "git.test npm.test xdg.test go.test ignore.test pip.test off",
			`cd; echo $(grep -ho '[a-z]*\.test' .gitconfig .npmrc .config/pip/pip.conf .config/go/env .config/git/ignore "$PIP_CONFIG_FILE") $GOPROXY`)
		wantOutput(t, sb, "", `grep -rs unused ~; echo >>~/.npmrc && mkdir ~/.config/go/more`)
	})
}

func TestSettingsShowNoMoreOfTheHost(t *testing.T) {
	const names = "[core]\nexcludesFile = ~/diary\nhooksPath = ~/notes\n[include]\npath = ~/private\n[user]\nname = kept.test\n"
	files := map[string]string{
		"diary": "hunter2\n", "notes/a": "hunter2\n", "private": "[user]\nemail = hunter2\n", "other": "registry=https://hunter2.test\n", "work/": "",
	}
	const find = `grep -Rs hunter2 ~ "$1/diary" "$1/notes"; env | grep hunter2; true`
	eachConfinedMode(t, func(t *testing.T, opts ...sandbox.Option) {
		t.Run("the caller's own file", func(t *testing.T) {
			home := settingsHome(t, files)
			addFiles(t, home, map[string]string{".gitconfig": names, ".npmrc": "->other"})
			wantOutput(t, withSettings(t, opts...), "4", `grep -Rl hunter2 ~ | wc -l`)
			for _, hidden := range [][]string{{home + "/diary", home + "/notes", home + "/private", home + "/.npmrc"}, {home + "/{d,n,p,o}*"}} {
				sb := withSettings(t, append(opts, sandbox.WithHidden(hidden...))...)
				wantOutput(t, sb, "", find, home)
				if !warnsOf(sb, "core.excludesfile") {
					t.Errorf("the warnings are %q", sb.Report().Warnings)
				}
			}
		})
		t.Run("a file in the workspace", func(t *testing.T) {
			home := settingsHome(t, files)
			t.Setenv("MINE", "https://hunter2.test")
			addFiles(t, home, map[string]string{
				".gitconfig": "->work/git", "work/git": names, ".npmrc": "->work/npm", "work/npm": "->../other",
				".config/pnpm/rc": "->../../work/pnpm", "work/pnpm": "registry=${MINE}\n", ".config/git/ignore": "->../../work/ignore", "work/ignore": "->../diary",
			})
			sb := withSettings(t, append(opts, sandbox.WithWorkspace(home+"/work"))...)
			wantOutput(t, sb, "1", find+`; grep -c kept.test ~/.gitconfig`, home)
			if !warnsOf(sb, "could have planted") || !warnsOf(sb, "could have written") {
				t.Errorf("the warnings are %q", sb.Report().Warnings)
			}
		})
	})
}

// registry answers 404, and remembers what it was asked.
type registry struct {
	*httptest.Server
	mu    sync.Mutex
	asked []string
}

func newRegistry(t *testing.T, start func(*httptest.Server)) *registry {
	r := &registry{}
	r.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.asked = append(r.asked, req.URL.String()+" "+req.Header.Get("Authorization"))
		http.NotFound(w, req)
	}))
	start(r.Server)
	t.Cleanup(r.Close)
	return r
}

func (r *registry) port() int { return r.Listener.Addr().(*net.TCPAddr).Port }

func (r *registry) take() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	asked := r.asked
	r.asked = nil
	return asked
}

func TestRealToolsUseTheCallersRegistries(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	plain, secure := newRegistry(t, (*httptest.Server).Start), newRegistry(t, (*httptest.Server).StartTLS)
	at := func(r *registry) string { return strings.Replace(r.URL, "://", "://me:hunter2@", 1) }
	pyenv := cmp.Or(os.Getenv("PYENV_ROOT"), os.Getenv("HOME")+"/.pyenv") // which may be where pip is
	settingsHome(t, map[string]string{
		"ca.pem":         string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})),
		".gitconfig":     "[url \"" + at(secure) + "/git/\"]\ninsteadOf = mine:\n[http]\nsslCAInfo = ~/ca.pem\nproxy = http://127.0.0.1:1\n",
		".config/go/env": "GOPROXY=" + at(plain) + "/go\nGONOSUMDB=a.test\n",
		".npmrc": "registry=" + secure.URL + "/npm/\n" + strings.TrimPrefix(secure.URL, "https:") + "/npm/:_authToken=hunter2\n" +
			"cafile=${HOME}/ca.pem\nupdate-notifier=false\nhttps-proxy=http://127.0.0.1:1\n",
		".config/pip/pip.conf": "[global]\nindex-url = " + at(secure) + "/pip/\ncert = ~/ca.pem\ndisable-pip-version-check = true\n",
		".m2/settings.xml": "<settings><servers><server><id>m</id><username>me</username><password>hunter2</password></server></servers>" +
			"<mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>" + plain.URL + "/maven</url></mirror></mirrors></settings>",
	})
	t.Setenv("PYENV_ROOT", pyenv)
	t.Setenv("MAVEN_OPTS", "-XX:TieredStopAtLevel=1")
	eachConfinedMode(t, func(t *testing.T, opts ...sandbox.Option) {
		sb := withSettings(t, append(opts, sandbox.WithEgressPolicy(egress.Policy{HostPorts: []int{plain.port(), secure.port()}}))...)
		for _, c := range []struct{ program, script, path string }{
			{"git", `git ls-remote mine:r`, "/git/r/"},
			{"go", `go mod download a.test/m@v1.0.0`, "/go/a.test/m/"},
			{"npm", `npm config set fund false && npm view a`, "/npm/a"},
			{"pip", `pip download --retries 0 a`, "/pip/a/"},
			{"mvn", `mvn -B -q a.test:b:1:c`, "/maven/a/test/b/1/"},
		} {
			t.Run(c.program, func(t *testing.T) {
				needInside(t, sb, c.program)
				res := runScript(t, sb, c.script)
				asked := slices.Concat(plain.take(), secure.take())
				if len(asked) == 0 || !strings.HasPrefix(asked[0], c.path) || slices.ContainsFunc(asked, func(a string) bool { return !strings.HasSuffix(a, " ") }) {
					t.Errorf("the registry was asked %q\n%s%s", asked, res.Stdout, res.Stderr)
				}
			})
		}
	})
}
