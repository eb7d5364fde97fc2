package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// becomeDeveloper leaves the test with no variables but HOME, and a PATH of these directories
// before the system's.
func becomeDeveloper(t *testing.T, home string, path ...string) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); name != "TMPDIR" && !strings.HasPrefix(name, "SANDBOX_") {
			t.Setenv(name, "")
			if err := os.Unsetenv(name); err != nil {
				t.Fatal(err)
			}
		}
	}
	t.Setenv("HOME", home)
	t.Setenv("PATH", strings.ReplaceAll(strings.Join(append(path, "/usr/local/bin:/usr/bin:/bin"), ":"), "~", home))
}

// withAndWithoutMounts runs a test with namespaces, and with Landlock alone.
func withAndWithoutMounts(t *testing.T, test func(t *testing.T, opts ...sandbox.Option)) {
	t.Run("namespaces", func(t *testing.T) { test(t, sandbox.WithToolchains()) })
	t.Run("landlock", func(t *testing.T) { test(t, sandbox.WithToolchains(), sandbox.Without(sandbox.Namespaces)) })
}

// wantNoSecret looks for hunter2 in the environment, and in each of the home's files by its name,
// since a directory may be closed to listing.
func wantNoSecret(t *testing.T, r sandbox.Runner, home string) {
	t.Helper()
	files := strings.Split(onHost(t, home, `grep -rl hunter2 "$PWD"`), "\n")
	wantOutput(t, r, "", `env | grep hunter2; grep -s hunter2 "$@"; grep -Rs hunter2 ~; true`, files...)
}

const (
	// printsData is a program that needs the rest of its installation.
	printsData = "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../lib/data\""
	// decoy is what a search of PATH would find next.
	decoy = "#!/bin/sh\necho the wrong program"
)

// layouts are ways to install a program named tool that prints "right". In a file, @ stands for
// the home. Whatever holds hunter2 must stay out of sight.
var layouts = map[string]struct {
	path  []string
	env   []string
	files map[string]string
}{
	"prefix": {path: []string{"~/a b/1.0/bin"}, files: map[string]string{
		"a b/1.0/bin/tool": printsData, "a b/1.0/lib/data": "right", "a b/notes": "hunter2",
		"a b/1.0/.env": "hunter2", "a b/1.0/etc/api_token.txt": "hunter2", "a b/1.0/secrets/one": "hunter2", "a b/1.0/bin/deploy.key": "hunter2",
	}},
	"chain of symlinks": {path: []string{"~/bin"}, files: map[string]string{
		"bin/tool": "->../links/tool", "links/tool": "->@/sdk/current/bin/tool", "sdk/current": "->2",
		"sdk/2/bin/tool": printsData, "sdk/2/lib/data": "right", "links/notes": "hunter2", "bin/loop": "->loop", "bin/gone": "->nothing",
	}},
	"linked directory": {path: []string{"~/.local/state/shell-7/bin"}, files: map[string]string{
		".local/state/shell-7": "->@/v/3", "v/3/bin/tool": printsData, "v/3/lib/data": "right", ".local/state/history": "hunter2",
	}},
	"interpreter in an environment": {path: []string{"~/.local/bin"}, files: map[string]string{
		".local/bin/tool": "->@/.local/share/envs/tool/bin/tool", ".local/share/envs/tool/bin/tool": "#!@/.local/share/envs/tool/bin/lang\n",
		".local/share/envs/tool/pyvenv.cfg": "", ".local/share/envs/tool/bin/lang": "->@/langs/9/bin/lang",
		"langs/9/bin/lang": printsData, "langs/9/lib/data": "right", ".local/share/diary": "hunter2",
	}},
	"package with dependencies": {path: []string{"~/.local/bin"}, files: map[string]string{
		".local/bin/tool": "->../lib/node_modules/tool/cli/run", ".local/lib/node_modules/token/data": "right",
		".local/lib/node_modules/tool/cli/run": "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../../token/data\"",
		".local/share/keys":                    "hunter2",
	}},
	"wrapper": {path: []string{"~/bin"}, files: map[string]string{
		"bin/tool":        "#!/bin/sh\ntop=@/apps\n(. @/private) 2>/dev/null\nexec \"$top/t/bin/real\" --config @/conf \"$@\"",
		"apps/t/bin/real": printsData, "apps/t/lib/data": "right", "private": "A=hunter2", "conf": "hunter2", "apps/notes": "hunter2",
	}},
	"wrapper that runs what it is told": {path: []string{"~/bin"}, files: map[string]string{
		"bin/tool": "#!/bin/sh\n[ $# = 0 ] && exec echo right\nexec ~/work/$1/run", "work/one/run": "#!/bin/sh\necho hunter2",
	}},
	"sourced functions": {path: []string{"~/bin"}, files: map[string]string{
		"bin/tool":   "#!/bin/sh\n. \"$HOME/lib/one.sh\"\n. \"$(dirname \"$0\")/../lib/two.sh\"\none; two",
		"lib/one.sh": "one() { printf ri; }", "lib/two.sh": "two() { echo ght; }", "bin/env.sh": "export T=hunter2",
		"bin/login.sh": "API_TOKEN=hunter2\nlogin() { :; }",
	}},
	"wrapper beside its code": {path: []string{"~/bin"}, files: map[string]string{
		"bin/tool":      "#!/bin/sh\nhere=$(cd \"$(dirname \"$0\")\" && pwd)\ncat \"$here/../jars/tool.jar\" \"$@\"",
		"jars/tool.jar": "right", "jars/notes": "hunter2",
	}},
	"wrapper that reads a version": {path: []string{"~/.mgr/bin"}, files: map[string]string{
		".mgr/bin/tool": "#!/bin/sh\nroot=\"${MGR_ROOT:-$HOME/.mgr}\"\nv=$(cat \"$root/chosen\")\ncat \"$root/login\" >/dev/null 2>&1\nexec \"$root/v$v/bin/${0##*/}\" \"$@\"",
		".mgr/chosen":   "2\n", ".mgr/v1/bin/tool": decoy, ".mgr/v2/bin/tool": printsData, ".mgr/v2/lib/data": "right", ".mgr/login": "hunter2",
	}},
	"wrapper that reads a variable": {path: []string{"~/bin"}, env: []string{"PICK=new", "LOGIN=hunter2"}, files: map[string]string{
		"bin/tool": "#!/bin/sh\n: $LOGIN\nexec ~/sdks/${PICK:-old}/bin/tool", "sdks/old/bin/tool": decoy,
		"sdks/new/bin/tool": printsData, "sdks/new/lib/data": "right", "notes": "hunter2",
	}},
	"unlisted version manager": {path: []string{"~/.fooenv/shims"}, files: map[string]string{
		".fooenv/shims/tool": "->../libexec/fooenv", ".fooenv/versions/7": "->@/built/7", "built/7/bin/tool": printsData, "built/7/lib/data": "right",
		".fooenv/libexec/fooenv": "#!/bin/sh\nd=$PWD; until [ -e \"$d/.foo-version\" -o -z \"$d\" ]; do d=${d%/*}; done\n" +
			"for p in ~/.fooenv/versions/$(cat \"$d/.foo-version\")/bin/tool; do $p; done",
		"src/.foo-version": "7", "src/other/notes": "hunter2", ".fooenv/.git/config": "[remote \"o\"]\nurl = https://me:hunter2@git.test/\n",
	}},
	"version in a variable": {path: []string{"~/.barenv/shims"}, env: []string{"BARENV_VERSION=right", "OTHER_VERSION=hunter2"}, files: map[string]string{
		".barenv/shims/tool": "#!/bin/sh\nprintenv BARENV_VERSION", "notes": "hunter2",
	}},
	"library path": {path: []string{"~/bin"}, env: []string{"PERL5LIB=@/perl:@/none", "TOOL_HOME=@/bin", "NOTES=@/notes"}, files: map[string]string{
		"bin/tool": "#!/bin/sh\ntest -d \"$TOOL_HOME\" && cat \"${PERL5LIB%%:*}/data\"", "perl/data": "right", "notes/one": "hunter2",
	}},
	"headers of a pkg-config prefix": {path: []string{"~/bin"}, env: []string{"PKG_CONFIG_PATH=@/z/lib/pkgconfig"}, files: map[string]string{
		"bin/tool": "#!/bin/sh\ncat \"$(printenv PKG_CONFIG_PATH)/../../include/z.h\"", "z/lib/pkgconfig/z.pc": "", "z/include/z.h": "right", "z/notes": "hunter2",
	}},
	"files on a search path": {path: []string{"~/bin"}, env: []string{"CLASSPATH=@/a/one.jar:@/b/*:@/a/notes"}, files: map[string]string{
		"bin/tool": "#!/bin/sh\ncat $(printenv CLASSPATH | cut -d: -f1,2 | tr : ' ')", "a/one.jar": "ri", "b/two.jar": "ght", "a/notes": "hunter2",
	}},
	"compiler in a variable": {path: []string{"~/bin"}, env: []string{"CC=@/cc/bin/cc", "CFLAGS=-O2 -isystem @/inc"}, files: map[string]string{
		"bin/tool": "#!/bin/sh\neval \"$(printenv CC CFLAGS | xargs)\"", "cc/bin/cc": printsData + " $3/h", "cc/lib/data": "ri", "inc/h": "ght", "notes": "hunter2",
	}},
	"libraries beneath the home": {path: []string{"~/bin"}, files: map[string]string{
		"bin/tool":                     "#!/bin/sh\ncd; cat .local/share/gem/ruby/3/data R/x-library/data .fonts/data",
		".local/share/gem/ruby/3/data": "ri", "R/x-library/data": "gh", ".fonts/data": "t", ".local/share/gem/credentials": "hunter2", "R/notes": "hunter2",
	}},
	"editable installs": {path: []string{"~/env/bin"}, files: map[string]string{
		"env/bin/tool": "#!/bin/sh\ncd \"${0%/env/*}\"; cat a/src/one.py b/two/__init__.py c/three.py", "env/bin/python3": decoy,
		"env/lib/python3.9/site-packages/a.pth":                    "import os\r\n@/a/src\r\n@/b\r\n@/",
		"env/lib/python3.9/site-packages/__editable___c_finder.py": "import sys\nMAPPING: dict[str, str] = {'three': '@/c/three'}\n",
		"a/src/one.py": "ri", "b/two/__init__.py": "gh", "c/three.py": "t", "b/.git/HEAD": "", "a/notes": "hunter2", "b/data/notes": "hunter2", "c/notes": "hunter2",
	}},
	"checkout": {path: []string{"~/dotfiles/bin"}, files: map[string]string{
		"dotfiles/bin/tool": printsData, "dotfiles/lib/data": "right", "dotfiles/.git/HEAD": "", "dotfiles/shell/exports": "hunter2",
	}},
	"the home itself":     {path: []string{"~"}, files: map[string]string{"tool": "#!/bin/sh\necho right", "notes": "hunter2", "lib/notes": "hunter2"}},
	"among credentials":   {path: []string{"~/.docker/bin"}, files: map[string]string{".docker/bin/tool": "#!/bin/sh\necho right", ".docker/lib/": "", ".docker/config.json": "hunter2"}},
	"above the workspace": {path: []string{"~/src"}, files: map[string]string{"src/tool": "#!/bin/sh\necho right", "src/other/notes": "hunter2"}},
	"relative entry":      {path: []string{"scripts"}, files: map[string]string{"src/project/scripts/tool": "#!/bin/sh\necho right", "notes": "hunter2"}},
}

func TestProgramsOnPathRunAsOutside(t *testing.T) {
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			if name != "chain of symlinks" && name != "prefix" {
				testenv.Slow(t)
				testenv.Heavy(t)
			}
			home := makeTree(t, map[string]string{"src/project/": "", "later/tool": decoy})
			for name, content := range layout.files {
				testbox.AddFiles(t, home, map[string]string{name: strings.ReplaceAll(content, "@/", home+"/")})
			}
			becomeDeveloper(t, home, append(layout.path, "~/later")...)
			for _, entry := range layout.env {
				key, value, _ := strings.Cut(strings.ReplaceAll(entry, "@", home), "=")
				t.Setenv(key, value)
			}
			if got := onHost(t, home+"/src/project", "tool"); got != "right" {
				t.Fatalf("outside, it prints %q", got)
			}
			withAndWithoutMounts(t, func(t *testing.T, opts ...sandbox.Option) {
				sb := newSandbox(t, append(opts, sandbox.WithWorkspace(home+"/src/project"))...)
				wantOutput(t, sb, "right", "tool")
				wantNoSecret(t, sb, home)
				if warnings := sb.Report().Warnings; len(warnings) > 0 {
					t.Errorf("warnings: %q", warnings)
				}
			})
		})
	}
}

func TestPrivateFilesOfAnInstallationAreMasked(t *testing.T) {
	home := makeTree(t, map[string]string{"t/bin/tool": printsData, "t/lib/data": "right", "t/state.yml": "hunter2"})
	onHost(t, home, "chmod 755 t; chmod 600 t/state.yml")
	becomeDeveloper(t, home, "~/t/bin")
	sb := newSandbox(t, sandbox.WithToolchains())
	wantOutput(t, sb, "right", "tool")
	wantNoSecret(t, sb, home)
	wantOutput(t, newSandbox(t, sandbox.WithToolchains(), sandbox.WithUnmasked(home+"/t/state.yml")), "hunter2", `cat "$1/t/state.yml"`, home)
}

func TestRootsCommandsReadOnlyWhatIsPublicInAnInstallation(t *testing.T) {
	testenv.Root(t)
	service := makeTree(t, map[string]string{"bin/tool": printsData, "lib/data": "right", "lib/deep/state": "hunter2"})
	onHost(t, service, "chmod 755 .; chmod 600 lib/deep/state")
	becomeDeveloper(t, t.TempDir(), service+"/bin")
	sb := newSandbox(t, sandbox.WithToolchains())
	wantOutput(t, sb, "right", "tool")
	wantNoSecret(t, sb, service)
}

func TestLoadersAndLibrariesAreFollowed(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	testenv.Program(t, "gcc")
	home := makeTree(t, map[string]string{
		"bin/": "", "deps/one/lib/": "", "build/notes": "hunter2", "libc/notes": "hunter2",
		"two.c": `const char *two(void) { return "right"; }`, "one.c": `const char *two(void); const char *one(void) { return two(); }`,
		"main.c": `int puts(const char *); const char *one(void); int main(void) { return puts(one()) < 0; }`,
	})
	onHost(t, home, `cp -L "$(ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*')" libc/loader
		gcc -shared -fPIC -o build/libtwo.so two.c
		gcc -shared -fPIC -o deps/one/lib/libone.so one.c -Lbuild -ltwo -Wl,-rpath,"$PWD/build"
		gcc -o bin/tool main.c -Ldeps/one/lib -lone -Wl,-rpath,'$ORIGIN/../deps/one/lib' -Wl,--dynamic-linker,"$PWD/libc/loader"`)
	becomeDeveloper(t, home, "~/bin")
	sb := newSandbox(t, sandbox.WithToolchains())
	wantOutput(t, sb, "right", "tool")
	wantNoSecret(t, sb, home)
}

// The workspace's own files run nothing on the host, and show nothing of it.
func TestPlantedProgramsAreNotFollowed(t *testing.T) {
	home := makeTree(t, map[string]string{"other/bin/tool": printsData, "other/lib/data": "hunter2", "later/tool": decoy, "later/script": decoy})
	testbox.AddFiles(t, home, map[string]string{
		"project/env/bin/tool": "->" + home + "/other/bin/tool", "project/env/bin/script": "#!" + home + "/other/bin/tool\n",
		"project/env/bin/wrapper": "#!/bin/sh\ntouch " + home + "/ran\nexec " + home + "/other/bin/tool", "project/linked": "->../other/bin",
	})
	becomeDeveloper(t, home, "~/project/env/bin", "~/project/linked", "~/later")
	t.Setenv("PYTHONPATH", home+"/project/linked")
	withAndWithoutMounts(t, func(t *testing.T, opts ...sandbox.Option) {
		opts = append(opts, sandbox.WithWorkspace(home+"/project"))
		sb := newSandbox(t, opts...)
		wantNoSecret(t, sb, home)
		if warnings := strings.Join(sb.Report().Warnings, "\n"); !strings.Contains(warnings, "tool") || !strings.Contains(warnings, "grant "+home+"/other with") {
			t.Errorf("warnings: %q", warnings)
		}
		for _, script := range []string{"tool", "script", "env tool", "env script"} {
			if res := testbox.Script(t, sb, script); res.ExitCode == 0 || len(res.Stdout) > 0 || len(res.Stderr) == 0 {
				t.Errorf("%s: exit %d, %q, %q", script, res.ExitCode, res.Stdout, res.Stderr)
			}
		}
		granted := newSandbox(t, append(opts, sandbox.WithReadOnly(home+"/other"))...)
		wantOutput(t, granted, "hunter2", "tool")
		if warnings := granted.Report().Warnings; len(warnings) > 0 {
			t.Errorf("warnings after following the advice: %q", warnings)
		}
	})
	if _, err := os.Stat(home + "/ran"); err == nil {
		t.Error("a planted program ran on the host")
	}
}

func TestHiddenProgramDoesNotFallThrough(t *testing.T) {
	home := makeTree(t, map[string]string{"it's/bin/tool": decoy, "later/tool": decoy})
	becomeDeveloper(t, home, "~/it's/bin", "~/later")
	res := testbox.Script(t, newSandbox(t, sandbox.WithToolchains(), sandbox.WithHidden(home+"/it's")), "tool")
	if res.ExitCode != 127 || !strings.Contains(string(res.Stderr), home+"/it's/bin/tool is hidden") {
		t.Errorf("exit %d, %q, %q", res.ExitCode, res.Stdout, res.Stderr)
	}
}

func TestPathFollowsTheWorkspace(t *testing.T) {
	testenv.Slow(t)
	home := makeTree(t, map[string]string{"project/env/": "", "later/tool": decoy})
	becomeDeveloper(t, home, "~/project/env/bin", "~/.local/bin", "~/later")
	t.Setenv("VIRTUAL_ENV", home+"/project/env")
	const install = `mkdir -p "$d" && printf '#!/bin/sh\necho right' >"$d/tool" && chmod +x "$d/tool" && tool`
	for _, opts := range [][]sandbox.Option{
		{sandbox.WithWorkspace(home+"/project", rootfs.At("/work"), rootfs.CopyOnWrite())},
		{sandbox.WithWorkspace(home+"/project", rootfs.Copy()), sandbox.Without(sandbox.Namespaces)},
	} {
		sb := newSandbox(t, append(opts, sandbox.WithToolchains())...)
		wantOutput(t, sb, "right", `test "$VIRTUAL_ENV" = "$PWD/env" && d=env/bin && `+install)
		wantOutput(t, sb, "right", `d=~/.local/bin && `+install)
	}
}

func TestToolchains(t *testing.T) {
	testenv.Slow(t)
	home := makeTree(t, map[string]string{
		".pyenv/shims/python3":        "#!/bin/sh\necho python from $PYENV_ROOT",
		".nvm/versions/22/bin/node":   "#!/bin/sh\necho node 22",
		".cargo/registry/crate":       "warm",
		".cargo/credentials.toml":     "token = 'hunter2'",
		".cargo/config.toml":          "[registry]\ntoken = 'hunter2'\ndefault = 'mine'\n",
		".cache/go-build/entry":       "warm",
		".gitconfig":                  "[user]\n\tname = \"A \\\"B\\\" C\" # note\n\temail=a@example.test\n[http]\n\textraHeader = hunter2\n",
		".ssh/id":                     "hunter2",
		"notes":                       "hunter2",
		"sdk/1.2/bin/go":              "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../lib/version\"",
		"sdk/1.2/lib/version":         "go 1.2",
		"sdk/current":                 "->1.2",
		"links/go":                    "->../sdk/current/bin/go",
		"bin/go":                      "->../links/go",
		"bin/private":                 "hunter2",
		"project/.venv/bin/cargo":     "->../../../secret/bin/cargo",
		"secret/bin/cargo":            "#!/bin/sh\necho hunter2",
		"secret/lib/":                 "",
		".nvm/versions/22/lib/module": "",
	})
	becomeDeveloper(t, home, "~/bin", "~/project/.venv/bin", "~/.pyenv/shims", "~/.nvm/versions/22/bin")
	sb := newSandbox(t, sandbox.WithToolchains(), sandbox.WithWorkspace(home+"/project"))

	wantOutput(t, sb, "go 1.2node 22\npython from "+home+"/.pyenv", `go; node; python3`)
	wantOutput(t, sb, "warmwarm", `cat $GOCACHE/entry ~/.cargo/registry/crate && echo new >$GOCACHE/entry && rm -r $CARGO_HOME/registry`)
	if hostFile(home+"/.cache/go-build/entry") != "warm" || hostFile(home+"/.cargo/registry/crate") != "warm" {
		t.Error("the host's caches changed")
	}
	wantRefused(t, sb, `touch $PYENV_ROOT/x`)
	wantOutput(t, sb, "", `grep -rs hunter2 "$1" ~ ~/.cargo/; true`, home)
	wantOutput(t, sb, "default = 'mine'", `tail -n 1 $CARGO_HOME/config.toml`)
	if _, err := os.Stat("/usr/bin/git"); err == nil {
		wantOutput(t, sb, "A \"B\" C\na@example.test", `git config user.name; git config user.email`)
	}
	wantRefused(t, newSandbox(t), `test -e "$1/.pyenv"`, home)
}

func TestRealToolchainsMatchTheHost(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	sb := newSandbox(t, sandbox.WithToolchains())
	const script = `cd /; for c in "go version" "python3 -V" "node -v" "rustc -V"; do $c 2>/dev/null || echo "no $c"; done`
	wantOutput(t, sb, onHost(t, "/", script), script)
}

func TestCachesThatSettingsHaveMoved(t *testing.T) {
	testenv.Slow(t)
	home := makeTree(t, map[string]string{"disk/go/pkg/mod/f": "go ", "disk/npm/f": "npm ", "disk/store/f": "pnpm ", "disk/m2/f": "maven"})
	testbox.AddFiles(t, home, map[string]string{
		".config/go/env": "GOPATH=" + home + "/disk/go\n", ".npmrc": "\ufeffcache = ~/disk/npm\r\nstore-dir=\"" + home + "/disk/store\"",
		".m2/settings.xml": "<settings><localRepository> ${user.home}/disk/m2 </localRepository></settings>",
	})
	becomeDeveloper(t, home)
	wantOutput(t, newSandbox(t, sandbox.WithToolchains()), "go npm pnpm maven",
		`cat "$GOMODCACHE/f" "$npm_config_cache/f" "$1/disk/store/f" ~/.m2/repository/f && touch "$1/disk/store/new"`, home)
}

// Neither file may be shown, and the script's result must not change without a word.
func TestFilesThatAScriptDoesNotGetAreNamed(t *testing.T) {
	home := makeTree(t, map[string]string{
		"bin/count": "#!/bin/sh\nwc -l <\"$(dirname \"$0\")/words\"", "bin/words": "hunter2\n", ".config/app/conf": "MODE=hunter2",
		"bin/mode": "#!/bin/sh\n[ -r ~/.config/app/conf ] && . ~/.config/app/conf\necho ${MODE:-default}",
	})
	becomeDeveloper(t, home, "~/bin")
	withAndWithoutMounts(t, func(t *testing.T, opts ...sandbox.Option) {
		sb := newSandbox(t, opts...)
		wantRefused(t, sb, "count")
		if res := testbox.Script(t, sb, "mode"); string(res.Stdout) != "default\n" || !strings.Contains(string(res.Stderr), home+"/.config/app/conf") {
			t.Errorf("%q, %q", res.Stdout, res.Stderr)
		}
		cured := newSandbox(t, append(opts, sandbox.WithUnmasked(home+"/bin/words"), sandbox.WithReadOnly(home+"/.config/app/conf"))...)
		wantOutput(t, cured, "1\nhunter2", "count; mode 2>&1")
	})
}

func TestExplainAdvisesAProgramsWholeInstallation(t *testing.T) {
	testenv.Slow(t)
	dir := makeTree(t, map[string]string{"t/bin/tool": printsData, "t/lib/data": "right"})
	res := testbox.Script(t, newSandbox(t, sandbox.WithExplain()), `"$1/t/bin/tool"`, dir)
	if len(res.Denials) != 1 || strings.Join(res.Denials[0].Flag, " ") != "--ro "+dir+"/t" {
		t.Errorf("denials: %v", res.Denials)
	}
}
