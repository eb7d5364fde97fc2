package settings

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
)

// gitState is what the files read so far say.
type gitState struct {
	tool *tool
	// values holds the last value of each setting without a subsection, for the workspace.
	values map[string]string
	// elsewhere says that the file being read is included only for other repositories.
	elsewhere bool
	depth     int
}

func newGitTool() *tool {
	return &tool{name: "git", format: rewriteGit, tilde: true, keys: map[kind]string{
		plain: "abbrev algorithm allow autocorrect autocrlf autosetupmerge autosetuprebase backend barerepository branch cc " +
			"checkroundtripencoding checkstat cleanup coloring colormoved colormovedws commentchar commentstring commitencoding " +
			"conflictstyle coverfromdescription coverletter createobject credentialsinurl date decorate default defaultbranch " +
			"defaultobjectformat defaultrefformat defaultremote defaultremotename diffmerges directory directoryrenames dirstat " +
			"displayref eol excludedecoration features fetch fetchexclude fetchinclude fetchrecursesubmodules ff followredirects " +
			"followremotehead format from fsync fsyncmethod funcname graphcolors guitool ignore ignoresubmodules ignorewhitespace " +
			"initialdecorationset insteadof instructionformat logallrefupdates logexpiry logoutputencoding merge mergeoptions " +
			"mintrustlevel missingcommitscheck mode negotiationalgorithm notesref numbered outputdirectory patterntype pretty " +
			"pruneexpire push pushdefault pushinsteadof pushremote pushurl rebase rebasemerges recursesubmodules recursive " +
			"reflogexpire reflogexpireunreachable remote renames rewritemode rewriteref safecrlf sharedrepository showuntrackedfiles " +
			"schedule sort strategy srcprefix dstprefix sslbackend sslcipherlist sslversion status subjectprefix submodule suffix syntaxtheme tag tagopt " +
			"thread to tool twohead ui untrackedcache update url variant version whitespace wordregex worktreepruneexpire " +
			"wserrorhighlight xfuncname where ifexists ifmissing separators key allowedsignersfile revocationfile",
		public:   "name email signingkey pinnedpubkey",
		command:  "browser clean cmd command difffilter driver editor external fsmonitor pager path process program smudge sshcommand textconv",
		location: "storage",
		certs:    "sslcainfo sslcapath",
		patterns: "excludesfile attributesfile orderfile ignorerevsfile",
		template: "template signaturefile file",
		scripts:  "hookspath templatedir",
		secret:   "sslcert",
	}}
}

func (c *carrier) carryGit() {
	c.git = gitState{tool: newGitTool(), values: map[string]string{}}
	dir := c.configHome() + "/git"
	if c.getenv("GIT_CONFIG_SYSTEM") == "/dev/null" {
		c.Env = append(c.Env, "GIT_CONFIG_SYSTEM=/dev/null")
	}
	c.screen("/etc/gitconfig", c.git.tool)
	c.carryNamed("GIT_CONFIG_SYSTEM", "", c.git.tool)
	if c.getenv("GIT_CONFIG_GLOBAL") != "" {
		c.carry(c.place("", "GIT_CONFIG_GLOBAL"), ".gitconfig", c.git.tool)
	} else {
		c.carry(dir+"/config", ".config/git/config", c.git.tool)
		c.carry(c.Home+"/.gitconfig", ".gitconfig", c.git.tool)
	}
	f := &filter{carrier: c, tool: c.git.tool, origin: "git's environment"}
	f.gitVariables()
	f.report()
	for _, name := range []string{"ignore", "attributes"} {
		from := dir + "/" + name
		err := f.copyOf(patterns, from, ".config/git/"+name, 0)
		// Unlike a hidden configuration, a hidden list changes what `git add` takes without a word.
		if err != nil && !errors.Is(err, fs.ErrNotExist) && (c.Repository.Writable || !errors.Is(err, ErrHidden)) {
			c.warn("%s does not apply inside: %v", from, err)
		}
		if err == nil {
			s, _ := c.read(from)
			c.Originals = append(c.Originals, Original{s.Path, ".config/git/" + name})
		}
	}
	c.findGitAttributes(f)
	c.warnOfSigning()
}

// rewriteGit also carries the files that the configuration includes.
func rewriteGit(f *filter, text string) (string, bool) {
	entries, ok := parseGit(text)
	var kept []gitEntry
	for _, e := range entries {
		kept = append(kept, f.gitEntry(e)...)
	}
	return writeGit(kept), ok
}

// gitEntry returns what stands for a setting inside.
func (f *filter) gitEntry(e gitEntry) []gitEntry {
	if e.name() == "include.path" || e.name() == "includeif.path" {
		return f.gitInclude(e)
	}
	if e.section == "credential" || e.section == "sendemail" || e.section == "imap" {
		f.dropOther(e.section) // a helper has no store to look in, and may hold a password itself
		return nil
	}
	var ok bool
	if e.subsection, ok = f.heading(e.subsection); !ok || !isPlainKey(e.section) {
		return nil
	}
	if e.section == "alias" && guess(e.key) == secret && isPlainKey(e.key) && passesSecret(e.key+" "+e.value) {
		f.dropCommand(e.name())
		return nil
	}
	k := f.gitKind(e)
	if e.name() == "safe.directory" {
		e.value = f.onHost(e.value)
	}
	if e.value != "" || k == unknown || k == secret { // an empty value resets a list
		e.value, ok = f.entryOf(k, e.name(), e.value)
	}
	switch {
	case ok && e.subsection == "" && !f.git.elsewhere:
		f.git.values[e.name()] = e.value
	case !ok && k == secret && e.subsection != "":
		f.noteHostOf(e.subsection)
		return nil
	case !ok && e.section == "filter":
		// Without its filter, git would silently store the file as it is.
		return []gitEntry{{section: e.section, subsection: e.subsection, key: "required", value: "true"}}
	case !ok && e.name() == "lfs.storage" && f.Repository.Writable:
		f.warn("lfs.storage in %s is not writable inside, so Git LFS keeps new files in the repository's .git/lfs", f.origin)
		return nil
	case !ok:
		return nil
	}
	return []gitEntry{e}
}

func (f *filter) gitKind(e gitEntry) kind {
	switch k := f.kindOf(e.key); {
	case e.section == "alias", e.section == "pager":
		return command
	case listed("color pretty fsck column", e.section):
		return plain
	case k == secret || k == proxy:
		return k
	case e.key == "key" && e.section != "trailer":
		return secret
	case !listed(gitSections, e.section):
		return unknown
	default:
		return k
	}
}

// gitSections lists git's own sections, and those of Git LFS and delta. Other programs keep their
// tokens in sections of their own.
const gitSections = "add am apply author blame branch browser checkout clean clone commit committer core delta diff difftool " +
	"fetch filter format gc gpg grep help http i18n index init interactive lfs log mailmap maintenance merge mergetool notes pack protocol " +
	"pull push rebase remote rerere revert safe sequence ssh stash status submodule tag trailer transfer url user versionsort web worktree"

// gitInclude carries an included file, and returns the entry that includes the copy.
func (f *filter) gitInclude(e gitEntry) []gitEntry {
	name := f.onHost(e.value)
	if !path.IsAbs(name) {
		name = path.Dir(f.origin) + "/" + name
	}
	applies, unmet := true, false
	if condition, pattern, _ := strings.Cut(e.subsection, ":"); condition == "gitdir" || condition == "gitdir/i" {
		unmet = strings.HasPrefix(pattern, "~/") || f.Repository.Moved && (path.IsAbs(pattern) || strings.HasPrefix(pattern, "./"))
		pattern = f.gitDirPattern(pattern)
		e.subsection, applies = condition+":"+pattern, matchesGitDir(pattern, f.Repository.GitDir, condition == "gitdir/i")
		if applies && f.Repository.Moved { // git inside would test the other path
			e.section, e.subsection = "include", ""
		}
	} else if clean, ok := f.heading(pattern); ok && e.subsection != "" {
		e.subsection = condition + ":" + clean
	} else if !ok {
		return nil
	}
	s, err := f.readNamed(name)
	if err == nil && f.git.depth == maxDepth {
		err = fmt.Errorf("includes are nested more than %d deep", maxDepth)
	}
	if err != nil || s.Mode.IsDir() {
		if err != nil && applies && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, ErrHidden) {
			f.warn("the settings in %s, which %s includes, do not apply inside: %v", name, f.origin, err)
		}
		return nil
	}
	before := f.git
	f.git.depth, f.git.elsewhere = f.git.depth+1, f.git.elsewhere || !applies
	f.refer(Reference{Key: e.name(), Written: e.value, Path: name, Target: copyName(name), Includes: s.Path, Unmet: unmet})
	s.Hostile = s.Hostile || f.hostile
	f.Files[copyName(name)] = File{Content: f.rewrite(name, s, f.tool)}
	f.git = before
	e.value = f.inHome(copyName(name))
	return []gitEntry{e}
}

// gitDirPattern spells out what depends on the home, or on the place of the including file.
func (f *filter) gitDirPattern(pattern string) string {
	if rest, ok := strings.CutPrefix(pattern, "~/"); ok {
		return glob.Escape(f.RealHome) + "/" + rest
	}
	if rest, ok := strings.CutPrefix(pattern, "./"); ok {
		return glob.Escape(path.Dir(cmp.Or(f.source, f.origin))) + "/" + rest
	}
	// Outside, git also tries the path by which the shell got there.
	if rest, ok := strings.CutPrefix(pattern, f.Home+"/"); ok {
		return glob.Escape(f.RealHome) + "/" + rest
	}
	return pattern
}

// matchesGitDir follows "Conditional includes" in git-config(1).
func matchesGitDir(pattern, gitDir string, foldCase bool) bool {
	if !path.IsAbs(pattern) {
		pattern = "/**/" + pattern
	}
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	if foldCase {
		pattern, gitDir = strings.ToLower(pattern), strings.ToLower(gitDir)
	}
	// Git has no braces. With many stars, a hostile pattern could take very long to match.
	pattern = strings.ReplaceAll(strings.ReplaceAll(pattern, `\{`, "{"), "{", `\{`)
	return gitDir != "" && strings.Count(pattern, "*") <= 8 && doublestar.MatchUnvalidated(pattern, gitDir)
}

// gitVariables carries the settings of GIT_CONFIG_COUNT, which outrank a repository's own.
func (f *filter) gitVariables() {
	count, _ := strconv.Atoi(f.getenv("GIT_CONFIG_COUNT"))
	var kept []gitEntry
	for i := range min(count, maxFiles) {
		name := f.getenv(fmt.Sprint("GIT_CONFIG_KEY_", i))
		first, last := strings.IndexByte(name, '.'), strings.LastIndexByte(name, '.')
		if first > 0 {
			kept = append(kept, f.gitEntry(gitEntry{
				section: strings.ToLower(name[:first]), subsection: name[min(first+1, last):last], key: strings.ToLower(name[last+1:]),
				value: f.getenv(fmt.Sprint("GIT_CONFIG_VALUE_", i)),
			})...)
		}
	}
	for i, e := range kept {
		name := e.name()
		if e.subsection != "" {
			name = e.section + "." + e.subsection + "." + e.key
		}
		f.Env = append(f.Env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", i, name), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", i, e.value))
	}
	if kept != nil {
		f.Env = append(f.Env, fmt.Sprint("GIT_CONFIG_COUNT=", len(kept)))
	}
}

func (c *carrier) findGitAttributes(f *filter) {
	name := cmp.Or(c.git.values["core.attributesfile"], "~/.config/git/attributes")
	if rest, copied := strings.CutPrefix(name, "~/"); copied {
		c.GitAttributes = c.Files[rest].Content
	} else if at, _ := c.Inside(name); at != "" {
		s, _ := c.read(name)
		c.GitAttributes = f.lines(patterns, s.Data)
	}
}

// warnOfSigning says why commits will fail. The setting itself stays, so that git never makes an
// unsigned commit without being told to.
func (c *carrier) warnOfSigning() {
	key := c.place(c.Home+"/.gnupg", "GNUPGHOME")
	if c.git.values["gpg.format"] == "ssh" {
		key = strings.TrimSuffix(c.onHost(c.git.values["user.signingkey"]), ".pub")
	}
	for _, what := range []string{"commit", "tag"} {
		if !listed("true yes on 1", strings.ToLower(c.git.values[what+".gpgsign"])) {
			continue
		}
		if at, _ := c.Inside(key); at != "" {
			return
		}
		text := fmt.Sprintf("%s.gpgsign is set, but your signing key and its agent stay outside, so `git %[1]s` fails inside; "+
			"use `git -c %[1]s.gpgsign=false %[1]s`, and sign outside", what)
		if c.Repository.Writable && what == "commit" {
			c.warn("%s", text)
		} else {
			c.Notes = append(c.Notes, text)
		}
	}
}
