package e2e

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandbox/sandbox"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// drawEdits returns a script of random edits, any of which may fail. It uses few
// names, so that edits often collide. No name or symlink leads upwards, so no edit
// leaves the directory. The script makes hard links only if hardLinks is set; linked
// says that some exist already.
func drawEdits(t *rapid.T, hardLinks, linked bool) string {
	name := rapid.SampledFrom([]string{"a", "b", "c é"})
	path := rapid.Map(rapid.SliceOfN(name, 1, 3), func(parts []string) string { return "'" + strings.Join(parts, "/") + "'" })
	content := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{`x\n`, `y\n`, `same\nsame\nsame\nsame\n`, `z`, `\r\n`, `\000`, `\377`}), 0, 6),
		func(parts []string) string { return "printf '" + strings.Join(parts, "") + "'" })
	kinds := []string{"create", "create", "create", "append", "directory", "chmod", "rename", "delete", "symlink", "directory to file", "file to directory"}
	if hardLinks {
		kinds = append(kinds, "link")
	}
	script := "umask 022; exec 2>/dev/null\n"
	for range rapid.IntRange(1, 16).Draw(t, "edits") {
		p := path.Draw(t, "path")
		parents := `mkdir -p "$(dirname ` + p + `)"; `
		switch rapid.SampledFrom(kinds).Draw(t, "kind") {
		case "create":
			script += parents + content.Draw(t, "content") + " >" + p
		case "append":
			script += content.Draw(t, "content") + " >>" + p
		case "directory":
			script += "mkdir -p " + p
		case "chmod":
			script += "chmod " + rapid.SampledFrom([]string{"700", "755", "u=rwX,go=", "u=rwX,go=rwX"}).Draw(t, "mode") + " " + p
		case "rename":
			if linked {
				// mv copies a directory of the overlay's lower layer, which breaks its hard links
				// apart.
				script += "[ ! -d " + p + " ] && "
			}
			to := path.Draw(t, "to")
			script += "[ ! -d " + to + " ] && { [ ! -d " + p + " ] || rm -f " + to + "; mv -f " + p + " " + to + "; }"
		case "delete":
			script += "rm -rf " + p
		case "symlink":
			script += parents + "rm -rf " + p + "; ln -s '" + name.Draw(t, "target") + "' " + p
		case "link":
			script, linked = script+"[ ! -L "+p+" ] && ln "+p+" "+path.Draw(t, "to"), true
		case "directory to file":
			script += "rm -rf " + p + "; " + content.Draw(t, "content") + " >" + p
		case "file to directory":
			script += "rm -rf " + p + "; mkdir " + p + " && echo in >" + p + "/a"
		}
		script += "\n"
	}
	return script + "true\n"
}

// describeTree gives each path's mode and content or, with tracked, only what
// git records.
func describeTree(t testing.TB, dir string, tracked bool) map[string]string {
	tree := map[string]string{}
	it.Must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || tracked && info.IsDir() {
			return err
		}
		mode, content := info.Mode(), []byte(nil)
		if tracked {
			mode &= fs.ModeType | 0o100
		}
		if mode.IsRegular() {
			content, err = os.ReadFile(path)
		}
		target, _ := os.Readlink(path)
		tree[strings.TrimPrefix(path, dir)] = fmt.Sprintf("%v %q %s", mode, content, target)
		return err
	}))
	return tree
}

// hasLinkLoop reports whether dir holds a symlink loop. Git cannot replace such a
// symlink with a directory, even from a patch that it made itself.
func hasLinkLoop(dir string) bool {
	err := filepath.Walk(dir, func(path string, _ fs.FileInfo, _ error) error {
		if _, err := os.Stat(path); errors.Is(err, syscall.ELOOP) {
			return err
		}
		return nil
	})
	return err != nil
}

// rapidDefaults sets those of rapid's flags that the command line has not. The values
// in short replace the usual ones under -short, where rapid runs a fifth of the checks.
func rapidDefaults(t *testing.T, usual, short map[string]string) {
	defaults := map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"}
	maps.Copy(defaults, usual)
	if testing.Short() {
		maps.Copy(defaults, short)
	}
	flag.Visit(func(f *flag.Flag) { delete(defaults, f.Name) })
	for name, value := range defaults {
		it.Must(t, flag.Lookup(name).Value.Set(value))
	}
}

// Pass -rapid.seed=N and -rapid.checks=N for other and more cases.
func TestCopyOnWriteMatchesDirectEdits(t *testing.T) {
	testenv.Slow(t)
	rapidDefaults(t, map[string]string{"rapid.checks": "50"}, map[string]string{"rapid.checks": "15"})
	it.EachCaller(t, func(t *testing.T) {
		openOverlaid(t, sandbox.WithWorkspace(t.TempDir(), rootfs.CopyOnWrite())).shut()
		_, noGit := exec.LookPath("git")
		rapid.Check(t, func(r *rapid.T) {
			start, edits := drawEdits(r, false, false), drawEdits(r, true, false)
			top := t.TempDir()
			direct, host, patched := top+"/direct", top+"/host", top+"/patched"
			scriptIn(t, top, "mkdir direct host patched; for d in *; do (cd $d; "+start+"); done; cd direct; "+edits, nil)
			same := func(what string, got, want map[string]string) {
				if !maps.Equal(got, want) {
					r.Fatalf("%s:\n got %q\nwant %q\nfrom:\n%s\nafter:\n%s", what, got, want, start, edits)
				}
			}

			s := openOverlaid(t, sandbox.WithWorkspace(host, rootfs.CopyOnWrite()))
			s.prints("set +e; "+edits, "")
			changes, err := s.Changes(t.Context())
			it.Must(t, err)
			defer s.shut()
			same("without Apply", describeTree(t, host, false), describeTree(t, patched, false))

			if err := changes.Apply(t.Context()); err != nil {
				r.Fatalf("%v\nfrom:\n%s\nafter:\n%s", err, start, edits)
			}
			same("after Apply", describeTree(t, host, false), describeTree(t, direct, false))

			var patch bytes.Buffer
			it.Must(t, changes.Diff(&patch))
			if noGit == nil && !hasLinkLoop(patched) {
				// A git checkout has no empty directories, and git refuses to put a file in place of
				// a directory that holds one.
				scriptIn(t, patched, "find . -mindepth 1 -depth -type d -exec rmdir {} + 2>/dev/null; GIT_CEILING_DIRECTORIES=${PWD%/*} git apply --allow-empty", patch.Bytes())
				same("after git apply", describeTree(t, patched, true), describeTree(t, direct, true))
			}

			// The session continues, over a host directory to which its edits have now been
			// applied.
			more := drawEdits(r, false, strings.Contains(edits, "&& ln "))
			edits += "# Apply\n" + more
			s.prints("set +e; "+more, "")
			changes, err = s.Changes(t.Context())
			if err == nil {
				err = changes.Apply(t.Context())
			}
			if err != nil {
				r.Fatalf("%v\nfrom:\n%s\nafter:\n%s", err, start, edits)
			}
			scriptIn(t, direct, more, nil)
			same("after a second Apply", describeTree(t, host, false), describeTree(t, direct, false))
		})
		if noGit != nil {
			testenv.Lacks(t, "git", "Apply was checked, but not Diff")
		}
	})
}
