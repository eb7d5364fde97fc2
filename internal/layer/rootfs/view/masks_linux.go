package view

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// maxEnvFiles bounds the mounts that hostile content can ask for.
const maxEnvFiles = 1000

// credentials lists well-known places for secrets, relative to a home directory.
var credentials = []string{
	".ssh", ".gnupg", ".password-store", ".local/share/keyrings", ".pki", ".config/op", ".config/sops", ".vault-token",
	".aws", ".azure", ".config/gcloud", ".oci", ".config/doctl", ".kube", ".docker", ".config/containers/auth.json",
	".terraform.d/credentials.tfrc.json", ".terraformrc", ".pulumi/credentials.json", ".s3cfg", ".boto", ".config/rclone",
	".netrc", ".git-credentials", ".config/git/credentials", ".config/gh", ".config/hub", ".config/glab-cli",
	".npmrc", ".yarnrc.yml", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials",
	".m2/settings.xml", ".m2/settings-security.xml", ".gradle/gradle.properties", ".local/share/uv/credentials",
	".pgpass", ".my.cnf", ".cache/huggingface/token", ".claude/.credentials.json", ".codex/auth.json",
	".bash_history", ".zsh_history", ".mozilla", ".config/google-chrome", ".config/chromium",
}

// scrubbed lists files, relative to a home directory, that tools need but that may also
// hold credentials. They are scrubbed instead of hidden.
var scrubbed = []string{".gitconfig", ".config/git/config", ".cargo/config.toml", ".config/pip/pip.conf"}

// IsCredential reports whether a host path is, or lies in, a well-known place
// for the caller's credentials.
func (p *Policy) IsCredential(name string) bool {
	for _, home := range p.homes {
		if rest, ok := pathname.Cut(name, home); ok && slices.ContainsFunc(credentials, func(c string) bool { return pathname.Within(rest, "/"+c) }) {
			return true
		}
	}
	return isEnvFile(path.Base(name))
}

// hide masks the file that p leads to. The mask copies its flags from like.
func (b *builder) hide(p string, like Node) error {
	f, err := b.find(p)
	if err != nil && !absent(err) {
		return fmt.Errorf("hidden path: %w", err)
	}
	if f.path == "/" {
		if like.Implied {
			return nil
		}
		return fmt.Errorf("%s cannot be hidden: all that is not granted already is", p)
	}
	if !like.Implied {
		if err := b.checkHideable(p, f.path); err != nil {
			return err
		}
	}
	if err != nil || like.Implied && b.isUnmasked(p, f) {
		return nil
	}
	if n := b.nodes[f.path]; n != nil && n.Shows() && !b.isBase(n) && (like.Implied || n.Workspace) {
		return nil // granted by its own path
	}
	// If a command removed the symlink, the next sandbox would not know to hide its
	// target.
	for _, l := range f.links {
		b.guard(l.Path, fs.ModeSymlink)
	}
	if old := b.hidden[f.path]; old == nil || old.Implied {
		like.Path, like.Source, like.Kind, like.Mode, like.Optional = f.path, f.path, Empty, f.info.Mode(), true
		b.hidden[f.path] = &like
	}
	return nil
}

// isOwn reports whether each sandbox has its own p in place of the host's.
func isOwn(p string) bool {
	return pathname.Within(p, "/proc") || p == "/dev" || pathname.Within(p, "/dev/pts") || path.Dir(p) == "/dev" && slices.Contains(Devices, path.Base(p))
}

// checkHideable returns an error if the resolved path p would stay visible despite a
// mask. asked is the path as the caller gave it.
func (b *builder) checkHideable(asked, p string) error {
	if isOwn(p) {
		return fmt.Errorf("%s cannot be hidden: the sandbox has its own", asked)
	}
	if b.Mounts {
		return nil
	}
	if b.Scratch && ScratchOver(p) != "" {
		return ScratchConflict("the hidden", p, moveOut)
	}
	if n := b.showing(p); n != nil && n.Shows() {
		return spec.Conflict(fmt.Sprintf("without namespaces, %s cannot be hidden inside %s", asked, n.Path))
	}
	for _, g := range b.Spec.Landlock.Paths {
		if f, _ := b.resolve(g.Path); pathname.Within(p, f.path) {
			return spec.Conflict(fmt.Sprintf("without namespaces, %s cannot be hidden inside %s", asked, g.Path))
		}
	}
	return nil
}

// ownersHomes returns the home directories whose credentials are masked: the caller's
// and, for root, those of the users who own granted files. Under sudo, the credentials
// that matter are in the invoking user's home.
func (b *builder) ownersHomes() []string {
	homes := slices.Clone(b.homes)
	if os.Geteuid() != 0 {
		return homes
	}
	for _, n := range b.nodes {
		if n.Shows() && n.UID != 0 {
			if home := path.Clean(ids.Host(n.UID).Home); path.IsAbs(home) && home != "/" && !slices.Contains(homes, home) {
				homes = append(homes, home)
			}
		}
	}
	return homes
}

func (b *builder) maskCredentials() error {
	var paths []string
	for _, home := range b.ownersHomes() {
		if !b.overlapsGrant(home) {
			continue
		}
		for _, name := range credentials {
			paths = append(paths, home+"/"+name)
		}
		for _, name := range scrubbed {
			b.scrub(home + "/" + name)
		}
	}
	if b.toolchains != nil {
		paths = append(paths, b.toolchains.Secrets...)
		for _, p := range b.toolchains.Settings {
			b.scrub(p)
		}
	}
	for _, p := range paths {
		if err := b.hide(p, Node{Implied: true, Credential: true}); err != nil {
			return err
		}
	}
	if b.toolchains != nil {
		if err := b.closeFiles(); err != nil {
			return err
		}
	}
	return b.maskEnvFiles()
}

func (b *builder) maskEnvFiles() error {
	if b.workspace == nil {
		return nil
	}
	b.trail.note(b.workspace.Path, true)
	names, err := b.envFiles.list(b.workspace.Path)
	if err != nil {
		return fmt.Errorf("workspace: %w", err)
	}
	if len(names) > maxEnvFiles {
		return fmt.Errorf("workspace: %s has %d .env files to hide: the limit is %d", b.workspace.Path, len(names), maxEnvFiles)
	}
	for _, name := range names {
		// A directory named .env is usually a Python environment. A symlink may have
		// been created by a command, so it must not hide anything outside the workspace.
		p := b.workspace.Path + "/" + name
		if f, err := b.find(p); err != nil || f.info.IsDir() || !pathname.Within(f.path, b.workspace.Path) {
			continue
		}
		if err := b.hide(p, Node{Implied: true, Credential: true, UnlessTracked: true}); err != nil {
			return err
		}
	}
	return nil
}

// overlapsGrant reports whether any granted path is above or beneath dir.
func (b *builder) overlapsGrant(dir string) bool {
	f, err := b.resolve(dir)
	if err != nil {
		return false
	}
	if n := b.nodes.Cover(f.path); n != nil && n.Shows() {
		return true
	}
	for _, n := range b.nodes {
		if n.Shows() && pathname.Within(n.Path, f.path) {
			return true
		}
	}
	return false
}

// scrub masks a settings file with a copy that lacks its credentials, if it has any. It
// returns the original content.
func (b *builder) scrub(p string) []byte {
	f, err := b.find(p)
	if err != nil || !f.info.Mode().IsRegular() {
		return nil
	}
	data := b.read(f.path)
	grant := b.nodes.grantOver(f.path)
	if grant == nil || grant.Path == f.path || !grant.Shows() || b.masked(f.path) || b.isUnmasked(p, f) {
		return data
	}
	// The copy is read with the caller's rights. A symlink that a command made in one
	// grant must not select a file in another.
	if l := b.planted(f.links); l != nil && b.nodes.grantOver(l.Path) != grant {
		return data
	}
	clean, changed := scrub(data)
	if !changed && f.info.Size() <= maxSmallFile {
		return data
	}
	if b.RootCaller && !b.mayUse(grant, f.info, 0o4) {
		clean = nil
	}
	mask := b.replace(f.path, clean)
	mask.Credential, mask.UnlessTracked = true, true
	return data
}

// replace masks a host file with the given content.
func (b *builder) replace(name string, content []byte) *Node {
	b.hidden[name] = &Node{Path: name, Source: name, Kind: File, Mode: 0o644, Content: content, Optional: true, Implied: true}
	return b.hidden[name]
}

// addMasks adds to the nodes those masks that hide something visible, or that have a
// grant beneath them.
func (b *builder) addMasks(v *View) error {
	if len(b.hidden) == 0 {
		return nil
	}
	holds := b.holders()
	for _, mask := range b.hidden.Sorted() {
		n := b.nodes.Cover(mask.Path)
		visible := n != nil && (n.Shows() || n.Kind == Guard)
		if !b.Mounts && !mask.Implied {
			if grant := b.showing(mask.Path); grant != nil {
				return spec.Conflict(fmt.Sprintf("without namespaces, %s cannot be hidden inside %s", mask.Path, grant.Path))
			}
		}
		if visible {
			v.Masked = append(v.Masked, mask)
		}
		if visible || b.Mounts && holds[mask.Path] && b.base[mask.Path] == nil {
			b.nodes[mask.Path] = mask
		}
	}
	// A guard beneath an empty mask has nothing left to be mounted on.
	for _, n := range b.nodes.Sorted() {
		if above := b.nodes.Above(n.Path); n.Kind == Guard && above != nil && above.Kind == Empty && b.Mounts {
			delete(b.nodes, n.Path)
		}
	}
	return nil
}

func isEnvFile(name string) bool {
	if name != ".env" && !strings.HasPrefix(name, ".env.") {
		return false
	}
	// Templates hold no secrets and are usually committed, so git would show a mask on
	// one as an edit.
	return !slices.Contains([]string{".example", ".sample", ".template", ".dist", ".defaults"}, path.Ext(name))
}

// envFileCache avoids listing a huge workspace directory again at every Open.
type envFileCache struct {
	mu    sync.Mutex
	stamp dirStamp
	names []string
}

type dirStamp struct {
	dev, ino uint64
	changed  unix.Timespec
}

// list returns the .env files at the top of dir.
func (c *envFileCache) list(dir string) ([]string, error) {
	f, err := openExact(dir, unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var st unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &st); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: dir, Err: err}
	}
	stamp := dirStamp{uint64(st.Dev), st.Ino, st.Ctim} //nolint:unconvert // narrower on some architectures
	c.mu.Lock()
	defer c.mu.Unlock()
	if stamp == c.stamp {
		return c.names, nil
	}
	// File timestamps are coarse, so a directory can change twice and keep the same
	// ctime. The listing is cached only once that ctime is more than a tick old.
	tick := 50 * time.Millisecond
	if st.Ctim.Nsec == 0 {
		tick = 3 * time.Second
	}
	cacheable := time.Since(time.Unix(st.Ctim.Unix())) > tick
	names, err := f.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	names = slices.Clone(slices.DeleteFunc(names, func(name string) bool { return !isEnvFile(name) }))
	if cacheable {
		c.stamp, c.names = stamp, names
	}
	return names, nil
}

// HiddenInWorkspace returns patterns, relative to the workspace, for the paths that
// applying a command's changes leaves alone by default: those that are masked now, and
// those that would be masked if they existed.
func (p *Policy) HiddenInWorkspace(v *View) []string {
	if v.Workspace.FromImage {
		return nil
	}
	hidden := v.patternsBeneath()
	if env := v.Workspace.Source + "/.env"; !v.unmasked[env] && !slices.Contains(v.Tracked, env) {
		hidden = append(hidden, ".env")
	}
	add := func(name, dir string) {
		if rest, ok := pathname.Cut(name, dir); ok && rest != "" {
			hidden = append(hidden, glob.Escape(rest[1:]))
		}
	}
	for _, n := range v.Masked {
		add(n.Path, v.Workspace.Source)
	}
	for _, g := range p.Spec.Grants {
		if g.Access == spec.Hidden {
			add(g.Path, p.Spec.Workspace.Dir)
			add(g.Path, v.Workspace.Path)
		}
	}
	return hidden
}
