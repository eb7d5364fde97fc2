package view

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sandbox/sandbox/internal/layer/rootfs/toolchain"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// DefaultPath is PATH when nothing else gives one.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Path returns those entries of the caller's PATH that exist in the view. An entry that gets
// there through a symlink which the view lacks, as a user's Nix profile does, gives way to its target.
func (v *View) Path() string {
	parents := map[string]bool{}
	for name, n := range v.all {
		if n.Kind == Symlink || n.Kind == Bind {
			parents[path.Dir(name)] = true
		}
	}
	var kept []string
	for entry := range strings.SplitSeq(os.Getenv("PATH"), ":") {
		if !path.IsAbs(entry) {
			continue
		}
		f, err := resolve(entry)
		if err != nil || !f.info.IsDir() || !v.shows(f.path) && !parents[f.path] {
			continue
		}
		if slices.ContainsFunc(f.links, func(l *Node) bool { return !v.shows(l.Path) && v.all[l.Path] == nil }) {
			entry = f.path
		}
		if !slices.Contains(kept, entry) {
			kept = append(kept, entry)
		}
	}
	if len(kept) == 0 {
		return DefaultPath
	}
	return strings.Join(kept, ":")
}

// tools is the environment that WithToolchains gives.
type tools struct {
	env []string
	// locations holds lists of directories by their variables, PATH among them. A directory
	// is at the host's path, or in the policy's Home.
	locations       map[string][]string
	home, workspace string
}

// ToolEnv returns PATH and the other variables that locate toolchains. home is the private home
// as commands see it.
func (v *View) ToolEnv(home string) []string {
	t := v.tools
	env := slices.Clone(t.env)
	for _, name := range slices.Sorted(maps.Keys(t.locations)) {
		dirs := slices.Clone(t.locations[name])
		for i, dir := range dirs {
			if rest, ok := pathname.Cut(dir, t.home); ok {
				dirs[i] = home + rest
			} else if rest, ok := pathname.Cut(dir, t.workspace); ok && t.workspace != "" {
				dirs[i] = v.Workspace.Path + rest
			}
		}
		env = append(env, name+"="+strings.Join(dirs, ":"))
	}
	return env
}

// installDirs are where `pip install --user` and `go install` put programs, beneath HOME.
var installDirs = []string{"/.local/bin", "/go/bin"}

// locateTools works out the environment, and checks that each program on PATH is there. Call it
// once the masks are known, while nodes are at the host's paths.
func (b *builder) locateTools(v *View) {
	if b.toolchains == nil {
		return
	}
	v.tools = tools{env: slices.Concat(b.toolchains.Env, b.toolEnv), locations: map[string][]string{}, home: b.Home}
	if b.workspace != nil {
		v.tools.workspace = b.workspace.Path
	}
	for _, name := range slices.Sorted(maps.Keys(b.toolchains.Locations)) {
		_, set := spec.Getenv(v.tools.env, name)
		isCold := slices.ContainsFunc(b.cold, func(c toolchain.Cache) bool { return c.Variable == name })
		for _, element := range b.toolchains.Locations[name] {
			dir, everyJar := strings.CutSuffix(element, "/*")
			dir, ok := b.locate(dir)
			if everyJar {
				element = dir + "/*"
			} else {
				element = dir
			}
			if ok && !set && !isCold {
				v.tools.locations[name] = append(v.tools.locations[name], element)
			} else if !ok && toolchain.IsLibraryPath(name) {
				b.warnOfLibrary(name, dir)
			}
		}
	}
	if b.Unconfined {
		return
	}
	for _, env := range b.toolchains.Environments {
		if python := env.Needs[0]; !b.visible(python) {
			b.warnOf([]string{env.Name}, "the environment %s cannot run inside, and a tool may replace it: "+strings.ReplaceAll(b.whyMissing(python), "%", "%%"))
		}
	}
	var dirs []string
	for i, entry := range b.toolchains.Path {
		if rest, _ := pathname.Cut(entry.Dir, b.CallerHome()); slices.Contains(installDirs, rest) {
			dirs = append(dirs, b.Home+rest)
		}
		found, stubs := b.checkPrograms(entry.Programs, stubDir+strconv.Itoa(i))
		if dir, ok := b.locate(entry.Dir); (ok || found) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
		if stubs {
			dirs = append(dirs, b.Home+"/"+stubDir+strconv.Itoa(i))
		}
	}
	if os.Getenv("PATH") != "" && len(dirs) > 0 {
		v.tools.locations["PATH"] = dirs
	}
}

// warnOfLibrary is for an element of a search path that commands cannot see.
func (b *builder) warnOfLibrary(variable, dir string) {
	_, given := spec.Getenv(b.Spec.Env, variable)
	if f, _ := b.resolve(dir); !given && !b.Unconfined && !b.hiddenByCaller(f.path) {
		b.warnOf([]string{dir}, fmt.Sprintf("%%s in %s is not shown, so tools may find other libraries; if you trust it, grant it with %s", variable, spec.WithReadOnly))
	}
}

// locate returns how commands should spell one of the caller's directories, and whether they can
// see it. One in a writable grant counts before it exists.
func (b *builder) locate(dir string) (string, bool) {
	if !path.IsAbs(dir) {
		return dir, true
	}
	f, err := b.resolve(dir)
	if b.workspace != nil && pathname.Within(f.path, b.workspace.Path) {
		return f.path, true
	}
	return dir, b.visible(f.path) && (err == nil || b.inHostile(f.path)) || slices.Contains(b.split, f.path)
}

// stubDir, with the index of an entry of PATH, holds the stubs for that entry in the private home.
const stubDir = ".sandbox/missing-"

// maxStubs bounds the files that hostile content can ask for.
const maxStubs = 1000

// checkPrograms warns of the programs that cannot start inside. Where a search of PATH would then go
// on to another program, it puts a stub in dir that says why and fails.
func (b *builder) checkPrograms(programs []toolchain.Program, dir string) (found, stubs bool) {
	var missing []string
	var first string
	for _, p := range programs {
		i := slices.IndexFunc(p.Needs, func(need string) bool { return !b.visible(need) })
		if i < 0 {
			found = true
			continue
		}
		cause := b.whyMissing(p.Needs[i])
		if mask := b.hidden.Cover(p.Needs[i]); p.Shadows || mask == nil || mask.Implied {
			missing = append(missing, p.Name)
			first = cmp.Or(first, cause)
		}
		if p.Shadows && len(missing) <= maxStubs {
			stubs = b.addToFreeHome(dir+"/"+p.Name, Node{Kind: File, Mode: 0o755, Content: stub(p.Name + " cannot run here: " + cause)}) || stubs
		}
	}
	b.warnOf(missing, "%s on PATH cannot run inside: "+strings.ReplaceAll(first, "%", "%%"))
	return found, stubs
}

// stub returns a script that prints a message and fails as a missing program does.
func stub(message string) []byte { return fmt.Appendf(nil, "#!/bin/sh\n%sexit 127\n", notice(message)) }

// notice returns a shell command that prints a message.
func notice(message string) []byte {
	escaped := strconv.Quote(message)
	word, _ := syntax.Quote(escaped[1:len(escaped)-1], syntax.LangPOSIX) // fails only on what is not printable
	return []byte("printf 'sandbox: %s\\n' " + word + " >&2\n")
}

func (b *builder) whyMissing(name string) string {
	switch mask := b.hidden.Cover(name); {
	case mask != nil && !mask.Implied:
		return name + " is hidden"
	case mask != nil || b.IsCredential(name):
		return name + " lies among credentials"
	}
	dir := cmp.Or(toolchain.Installation(name), name)
	return fmt.Sprintf("%s is named only by a file that commands could have written; if you trust it, grant %s with %s", name, dir, spec.WithReadOnly)
}
