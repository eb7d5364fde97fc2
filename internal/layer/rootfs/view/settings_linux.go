package view

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/layer/rootfs/settings"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// settingsState is the part of a builder that concerns the caller's settings.
type settingsState struct {
	settings *settings.Carried // nil without toolchains
	// Of the host's settings files, these hold those that a grant covers, and those masked by their copy.
	shownSettings, rewritten map[string]bool
}

// readSettings reads the caller's settings for git and package managers, and masks the originals
// that commands can see. Call it once the grants and the other masks are known.
func (b *builder) readSettings(v *View) {
	if b.toolchains == nil || b.CallerHome() == "" {
		return
	}
	home, _ := b.resolve(b.CallerHome())
	host := settings.Host{
		Disk: settingsFiles{b}, Environ: os.Environ(), Home: b.CallerHome(), RealHome: home.path, PrivateHome: b.Home,
		Given: slices.Clone(b.SecretVariables), HostNetwork: b.Spec.HostNetwork || b.Spec.Disabled, OwnTrust: b.OwnTrust,
		HostPorts: b.HostPorts, Repository: b.settingsRepository(),
	}
	for _, entry := range b.Spec.Env {
		name, _, _ := strings.Cut(entry, "=")
		host.Given = append(host.Given, name)
	}
	for _, n := range b.nodes.Sorted() {
		if n.Kind == Bind && n.Optional && !n.Scratch && n.Mode.IsDir() {
			host.Prefixes = append(host.Prefixes, n.Path)
		}
	}
	b.settings = settings.Carry(host)
	b.shownSettings, b.rewritten = map[string]bool{}, map[string]bool{}
	for _, mask := range b.settings.Masks {
		b.maskSettings(mask)
	}
	// Later steps move the nodes, or drop them.
	note := func(source string) {
		grant := b.nodes.grantOver(source)
		b.shownSettings[source] = grant != nil && grant.Shows()
	}
	for _, o := range b.settings.Originals {
		note(o.Source)
	}
	for _, r := range b.settings.References {
		if r.Includes != "" {
			note(r.Includes)
		}
	}
	v.SettingsEnv = b.settings.Env
	texts := b.settings.Warnings
	if b.Spec.Explain {
		texts = slices.Concat(texts, b.settings.Notes)
	}
	for _, text := range texts {
		b.warnOf([]string{text}, "%s")
	}
}

func (b *builder) settingsRepository() settings.Repository {
	w := b.workspace
	if w == nil {
		return settings.Repository{}
	}
	top := w.Path
	if !b.exists(top + "/.git") {
		top = b.visibleRepositoryAbove()
	}
	gitDir, _, err := b.locateGit(top)
	if top == "" || err != nil {
		return settings.Repository{}
	}
	return settings.Repository{
		GitDir: gitDir, Moved: b.workspaceAt() != "" || !b.Mounts && b.copies(),
		Writable: w.Writable && top == w.Path && (b.Spec.Workspace.Commits || b.Spec.Workspace.WritableGit || w.Kind == Overlay || !b.Mounts),
	}
}

// maskSettings covers a settings file that commands can see. In a toolchain, or in place of the
// empty mask over a file such as ~/.npmrc, it always does. Elsewhere the caller chose to show the
// file, and it only takes out credentials.
func (b *builder) maskSettings(m settings.Mask) {
	grant, old := b.nodes.grantOver(m.Source), b.hidden.Cover(m.Source)
	if grant == nil || !grant.Shows() || grant.Path == m.Source || b.unmasked[m.Source] {
		return
	}
	if b.masked(m.Source) && (old.Path != m.Source || !old.Implied) {
		return
	}
	emptied := b.masked(m.Source) && old.Kind == Empty
	if !m.Credential && !emptied && (!grant.Optional || grant.Scratch) {
		return
	}
	f, err := b.resolve(m.Source)
	if err != nil || b.RootCaller && !b.mayUse(grant, f.info, 0o4) && !grant.Optional {
		return
	}
	if data, _ := b.readSmall(m.Source); !emptied && bytes.Equal(data, m.Content) {
		return
	}
	mask := b.replace(m.Source, m.Content)
	mask.Credential, mask.UnlessTracked = true, !emptied
	b.rewritten[m.Source] = b.Mounts
}

// addSettings puts the settings in the private home, except where a grant shows the host's own.
func (b *builder) addSettings() {
	if b.settings == nil {
		return
	}
	holds := map[string]bool{}
	for p := range b.nodes {
		for ; pathname.Within(p, b.Home); p = path.Dir(p) {
			holds[p] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(b.settings.Files)) {
		file, p := b.settings.Files[name], b.Home+"/"+name
		if n := b.nodes.Cover(p); holds[p] || n != nil && n.Kind != Private {
			continue
		}
		b.nodes[p] = &Node{Path: p, Kind: File, Mode: 0o644, Content: file.Content}
		if file.Executable {
			b.nodes[p].Mode = 0o755
		}
	}
	b.serveOriginals()
}

// globalAttributes returns the caller's attributes for git, to go before those of the masks.
func (b *builder) globalAttributes() string {
	if b.settings == nil || len(b.settings.GitAttributes) == 0 {
		return ""
	}
	return string(b.settings.GitAttributes) + "\n"
}

// settingsFiles is the host's files, as settings may use them.
type settingsFiles struct{ *builder }

func (s settingsFiles) Read(name string) (settings.Source, error) {
	// Most of these files do not exist, which one call tells.
	if _, err := s.lstat(name); errors.Is(err, fs.ErrNotExist) || name == "/dev/null" {
		return settings.Source{}, fs.ErrNotExist
	}
	f, err := s.resolve(name)
	if l := s.planted(f.links); l != nil && (err != nil || !s.commandsCanRead(f)) {
		return settings.Source{}, fmt.Errorf("it leads through the symlink %s, which a command could have planted", l.Path)
	}
	switch {
	case absent(err), f.path == "/dev/null": // the tool would not read it outside either
		return settings.Source{}, fs.ErrNotExist
	case err != nil:
		return settings.Source{}, err
	case s.hiddenByCaller(f.path) || s.hiddenByCaller(name):
		return settings.Source{}, settings.ErrHidden
	case !f.info.Mode().IsRegular() && !f.info.IsDir(), pathname.Within(f.path, "/proc"), pathname.Within(f.path, "/sys"):
		return settings.Source{}, errors.New("it is not a regular file")
	case f.info.Size() > settings.MaxFile && !f.info.IsDir():
		return settings.Source{}, fmt.Errorf("it is over the limit of %d MiB", settings.MaxFile>>20)
	}
	source := settings.Source{
		Path: f.path, Mode: f.info.Mode(), Hostile: s.inHostile(f.path) || s.planted(f.links) != nil,
		Credential: s.IsCredential(f.path) || s.IsCredential(path.Clean(name)),
	}
	// A command may have renamed a file that it cannot read.
	if source.Hostile && s.RootCaller && !s.mayUse(s.nodes.grantOver(f.path), f.info, 0o4) {
		return settings.Source{}, errors.New("commands may not read it")
	}
	if f.info.IsDir() {
		source.Names = s.names(f.path, 1000)
		slices.Sort(source.Names)
		return source, nil
	}
	source.Data, err = s.readSmall(f.path)
	if absent(err) {
		err = fs.ErrNotExist
	}
	return source, err
}

func (s settingsFiles) Inside(name string) (at string, writable bool) {
	if !path.IsAbs(name) {
		return "", false
	}
	f, err := s.resolve(name)
	switch {
	case err != nil:
		return "", false
	case s.Spec.Disabled:
		return f.path, true
	case !s.commandsCanRead(f):
		return "", false
	}
	at, w := f.path, s.workspace
	if w != nil && pathname.Within(at, w.Path) {
		if !s.Mounts && s.copies() { // the copy has no path yet
			return "", false
		}
		if to := s.workspaceAt(); to != "" {
			at = to + at[len(w.Path):]
		}
	}
	return at, s.nodes.grantOver(f.path).Writable
}

// hiddenByCaller reports whether a hidden path or pattern covers p. Patterns are matched here
// again, because the search for them keeps to the grants.
func (b *builder) hiddenByCaller(p string) bool {
	for n := b.hidden.Cover(p); n != nil; n = b.hidden.Above(n.Path) {
		if !n.Implied {
			return true
		}
	}
	for _, pattern := range b.patterns {
		for _, route := range pattern.Routes {
			if route.Dir != "" && slices.ContainsFunc(route.Beneath("/"), func(tail string) bool { return glob.Covers(tail, p[1:]) }) {
				return true
			}
		}
	}
	return slices.ContainsFunc(b.Spec.Grants, func(g spec.Grant) bool { return g.Access == spec.Hidden && pathname.Within(p, g.Path) })
}
