package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// needTools returns the directories of real programs, for becomeDeveloper.
func needTools(t *testing.T, names ...string) (dirs []string) {
	testenv.Slow(t)
	testenv.Heavy(t)
	for _, name := range names {
		dirs = append(dirs, filepath.Dir(testenv.Program(t, name)))
	}
	return dirs
}

// offline keeps the programs of a script on the host from asking any server for news.
const offline = "export https_proxy=http://127.0.0.1:1 http_proxy=http://127.0.0.1:1 MISE_OFFLINE=1 npm_config_update_notifier=false\n"

func TestMiseChoosesTheSameVersion(t *testing.T) {
	tools := needTools(t, "mise")
	for name, c := range map[string]struct {
		files map[string]string
		env   string
	}{
		"global":    {files: map[string]string{".config/mise/config.toml": "\ufeff[tools]\r\nnode = '20' # hunter2\r\n[env]\r\nLOGIN = 'hunter2'"}},
		"above":     {files: map[string]string{"src/.tool-versions": "node 20.1.0\n", ".config/mise/config.toml": "[tools]\nnode = '18'\n"}},
		"workspace": {files: map[string]string{"src/project/mise.toml": "[tools]\nnode = '20.1'\n[env]\nA = 'b'\n"}},
		"variable":  {files: map[string]string{".config/mise/config.toml": "[tools]\nnode = '18'\n"}, env: "20.1.0"},
	} {
		t.Run(name, func(t *testing.T) {
			home := makeTree(t, map[string]string{
				"src/project/": "", "later/node": decoy, "notes": "hunter2",
				".local/share/mise/installs/node/18.0.0/bin/node": "#!/bin/sh\necho v18.0.0",
				".local/share/mise/installs/node/20.1.0/bin/node": "#!/bin/sh\necho v20.1.0",
			})
			testbox.AddFiles(t, home, c.files)
			becomeDeveloper(t, home, append([]string{"~/.local/share/mise/shims", "~/later"}, tools...)...)
			if c.env != "" {
				t.Setenv("MISE_NODE_VERSION", c.env)
			}
			if got := onHost(t, home+"/src/project", offline+"(mise trust --all && mise reshim) >/dev/null 2>&1; node -v"); got != "v20.1.0" {
				t.Fatalf("outside, it prints %q", got)
			}
			withAndWithoutMounts(t, func(t *testing.T, opts ...sandbox.Option) {
				sb := newSandbox(t, append(opts, sandbox.WithWorkspace(home+"/src/project"))...)
				wantOutput(t, sb, "v20.1.0", "node -v 2>&1")
				wantNoSecret(t, sb, home)
				if warnings := strings.Join(sb.Report().Warnings, "\n"); strings.Contains(warnings, "LOGIN") != (name == "global") {
					t.Errorf("warnings: %q", warnings)
				}
			})
		})
	}
}

func TestPipUserToolRuns(t *testing.T) {
	needTools(t, "/usr/bin/python3", "/usr/bin/pip3")
	home := makeTree(t, map[string]string{
		"wheel/greet.py":                           "def main(): print('right')",
		"wheel/greet-1.dist-info/METADATA":         "Metadata-Version: 2.1\nName: greet\nVersion: 1\n",
		"wheel/greet-1.dist-info/WHEEL":            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"wheel/greet-1.dist-info/entry_points.txt": "[console_scripts]\ngreet = greet:main\n",
		"wheel/greet-1.dist-info/RECORD":           "", ".local/share/diary": "hunter2",
	})
	becomeDeveloper(t, home, "~/.local/bin")
	onHost(t, home+"/wheel", offline+`/usr/bin/python3 -m zipfile -c ../greet-1-py3-none-any.whl *
		/usr/bin/pip3 install --quiet --user --no-index --break-system-packages ../greet-1-py3-none-any.whl`)
	withAndWithoutMounts(t, func(t *testing.T, opts ...sandbox.Option) {
		sb := newSandbox(t, opts...)
		wantOutput(t, sb, "right", "greet")
		wantOutput(t, sb, "", `touch "$(/usr/bin/python3 -m site --user-site)/new.py"`)
		wantNoSecret(t, sb, home)
	})
}

func TestMavenWorksOfflineFromTheHostsRepository(t *testing.T) {
	tools := needTools(t, "mvn", "java")
	const parent = "<groupId>test</groupId><artifactId>parent</artifactId><version>1</version>"
	home := makeTree(t, map[string]string{
		".m2/repository/test/parent/1/parent-1.pom": "<project><modelVersion>4.0.0</modelVersion>" + parent + "<packaging>pom</packaging></project>",
		".m2/settings-security.xml":                 "hunter2",
		"project/pom.xml":                           "<project><modelVersion>4.0.0</modelVersion><parent>" + parent + "<relativePath/></parent><artifactId>child</artifactId></project>",
	})
	becomeDeveloper(t, home, tools...)
	withAndWithoutMounts(t, func(t *testing.T, opts ...sandbox.Option) {
		sb := newSandbox(t, append(opts, sandbox.WithWorkspace(home+"/project"))...)
		wantOutput(t, sb, "", "mvn -o -q -B validate >log || cat log")
		wantNoSecret(t, sb, home)
	})
}

func TestPnpmAddsAfterAnInstallOnTheOtherSide(t *testing.T) {
	tools := needTools(t, "pnpm", "node")
	for _, first := range []string{"outside", "inside"} {
		t.Run(first, func(t *testing.T) {
			files := map[string]string{"project/package.json": "{}"}
			for _, name := range []string{"one", "two"} {
				files[name+"/package/package.json"] = `{"name": "` + name + `", "version": "1.0.0"}`
			}
			home := makeTree(t, files)
			becomeDeveloper(t, home, tools...)
			onHost(t, home, "for p in one two; do tar -czf project/$p.tgz -C $p package; done")
			add := func(side, name string) {
				script := offline + "pnpm add --offline ./" + name + ".tgz >log 2>&1 || { cat log; exit 1; }"
				if side == "outside" {
					onHost(t, home+"/project", script)
				} else {
					wantOutput(t, newSandbox(t, sandbox.WithToolchains(), sandbox.WithWorkspace(home+"/project")), "", script)
				}
			}
			add(first, "one")
			add(map[string]string{"outside": "inside", "inside": "outside"}[first], "two")
			if got := onHost(t, home+"/project", "ls node_modules; find . -name .pnpm-store"); strings.Join(strings.Fields(got), " ") != "one two" {
				t.Errorf("the project has %q", got)
			}
		})
	}
}
