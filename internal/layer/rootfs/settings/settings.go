// Package settings copies the caller's settings for git and package managers into a
// sandbox's private home, less their credentials.
//
// No file is copied as it is. Each is parsed and written afresh, which drops its comments, and
// one that does not parse is left out with a warning. A list of secret names would always lag
// behind, so the rule is the other way round:
//
//   - A value may be free text only under a key that the tool is known to have (tools.go).
//   - Under any other key it must be a boolean, a number, a URL or a visible path.
//   - Every URL loses its user, its query and any part that looks like a token (url.go).
//   - Text that holds something like a credential is dropped whole (secret.go).
//
// The package runs no program, and reaches the host's files only through [Disk].
package settings

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// Dir is the directory of the private home that holds the files which settings name.
const Dir = ".sandbox"

// Settings may be hostile, so the work that they can ask for is bounded.
const (
	// MaxFile bounds one file.
	MaxFile  = 1 << 20
	maxBytes = 4 << 20
	maxFiles = 200
	maxDepth = 10 // of includes, as in git, and of directories and tables
)

// ErrHidden is the error for a path that the caller has hidden.
var ErrHidden = errors.New("it is hidden")

var errTooMuch = fmt.Errorf("the settings pass the limit of %d files or %d MiB", maxFiles, maxBytes>>20)

// Source is a regular file or a directory of the host.
type Source struct {
	Path  string // with symlinks resolved
	Mode  fs.FileMode
	Data  []byte
	Names []string // a directory's entries
	// Hostile says that a command could have written it.
	Hostile bool
	// Credential says that it lies in a well-known place for secrets.
	Credential bool
}

// Disk gives access to the host's files, by absolute paths.
type Disk interface {
	// Read fails if a command could have chosen what the path leads to. The error matches
	// fs.ErrNotExist or ErrHidden where those apply.
	Read(name string) (Source, error)
	// Inside returns the path at which commands see a file, or "" if they do not.
	Inside(name string) (at string, writable bool)
}

// Host is what the settings are read from, and what they are to fit.
type Host struct {
	Disk
	Environ []string
	// Home is the caller's, RealHome is that with symlinks resolved, and PrivateHome is the
	// commands'.
	Home, RealHome, PrivateHome string
	// Given names the variables that the policy sets inside.
	Given []string
	// Prefixes lists installations that commands see, which may have settings of their own.
	Prefixes []string
	// HostNetwork says that commands can reach the caller's proxies.
	HostNetwork bool
	// HostPorts lists the ports of the caller's localhost that commands can reach without that.
	HostPorts []int
	// OwnTrust says that the egress gateway chooses the certificates that commands trust.
	OwnTrust bool
	// Repository is the workspace's, or the zero value.
	Repository Repository
}

// Repository describes a git repository.
type Repository struct {
	GitDir string // on the host
	// Moved says that commands see it at another path.
	Moved bool
	// Writable says that commands can commit.
	Writable bool
}

// File is a generated file.
type File struct {
	Content    []byte
	Executable bool
}

// Mask is content to show in place of a host file, wherever commands can see that.
type Mask struct {
	Source  string
	Content []byte
	// Credential says that the file was found to hold one. Otherwise it differs only in its
	// layout, its comments, or settings that were left out for another reason.
	Credential bool
}

// Carried is the settings as a sandbox gets them.
type Carried struct {
	// Files are by their paths relative to the private home.
	Files map[string]File
	Env   []string
	Masks []Mask
	// Originals and References serve the files that commands get as they are.
	Originals  []Original
	References []Reference
	// GitAttributes is the content of the global attributes file for Host.Repository.
	GitAttributes []byte
	// Warnings say where a tool would silently give another result. Notes say what else was
	// left out. Neither quotes a value.
	Warnings, Notes []string
}

// carrier holds the state of one Carry.
type carrier struct {
	Host
	Carried
	omissions
	files, bytes int
	git          gitState
}

// Carry reads the caller's settings.
func Carry(h Host) *Carried {
	c := &carrier{Host: h, Carried: Carried{Files: map[string]File{}}}
	c.carryGit()
	c.carryPackageManagers()
	c.carryVariables()
	c.writeNotes()
	return &c.Carried
}

func (c *carrier) getenv(name string) string {
	for _, entry := range c.Environ {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return value
		}
	}
	return ""
}

// place returns the absolute path in the first of the variables that has one, or else usual.
func (c *carrier) place(usual string, variables ...string) string {
	for _, name := range variables {
		if p := c.onHost(c.getenv(name)); path.IsAbs(p) {
			return p
		}
	}
	return usual
}

func (c *carrier) configHome() string { return c.place(c.Home+"/.config", "XDG_CONFIG_HOME") }

// onHost expands the ways in which settings name the caller's home.
func (c *carrier) onHost(p string) string {
	for _, home := range []string{"~", "${HOME}", "$HOME", "${user.home}", "${env.HOME}"} {
		if rest, ok := strings.CutPrefix(p, home); ok && (rest == "" || rest[0] == '/') {
			return c.Home + rest
		}
	}
	return p
}

func (c *carrier) read(name string) (Source, error) {
	if !path.IsAbs(name) {
		return Source{}, fs.ErrNotExist
	}
	if c.files > maxFiles || c.bytes > maxBytes {
		return Source{}, errTooMuch
	}
	s, err := c.Read(name)
	if err == nil {
		c.files++
		c.bytes += len(s.Data)
	}
	return s, err
}

// readSettings returns a settings file, or reports false and warns if there is cause to.
func (c *carrier) readSettings(name string) (Source, bool) {
	s, err := c.read(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, ErrHidden) {
		c.warn("the settings in %s do not apply inside: %v", name, err)
	}
	return s, err == nil && !s.Mode.IsDir()
}

func (c *carrier) warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); len(c.Warnings) < 20 && !slices.Contains(c.Warnings, text) {
		c.Warnings = append(c.Warnings, text)
	}
}

// copyName returns where the copy of a host file goes. The name is the same in every
// sandbox, because a lasting session keeps its home.
func copyName(source string) string {
	sum := sha256.Sum256([]byte(source))
	return fmt.Sprintf("%s/%x", Dir, sum[:6])
}

// A format rewrites a settings file, passing each entry through the filter. It reports false
// if the file does not parse. It gives no reason, since a parser's error may quote a secret.
type format func(f *filter, text string) (clean string, ok bool)

// rewrite returns a file less its credentials, which is empty if it does not parse.
func (c *carrier) rewrite(name string, s Source, t *tool) []byte {
	f := &filter{carrier: c, tool: t, origin: name, source: s.Path, hostile: s.Hostile}
	clean, ok := t.format(f, strings.TrimPrefix(string(s.Data), "\ufeff"))
	switch {
	case !ok:
		c.warn("the settings in %s do not apply inside, because it is not a valid file for %s", name, t.name)
		clean = t.empty
	case f.report() && t.empty == "":
		clean = "# Some of the host's settings are left out. `sandbox run --explain` names them.\n" + clean
	}
	c.Masks = append(c.Masks, Mask{s.Path, []byte(clean), f.lostCredential})
	return []byte(clean)
}

// carry rewrites a settings file to a path of the private home, and reports whether there is one.
func (c *carrier) carry(name, to string, t *tool) bool {
	s, ok := c.readSettings(name)
	if ok {
		c.Files[to] = File{Content: c.rewrite(name, s, t)}
		c.Originals = append(c.Originals, Original{s.Path, to})
	}
	return ok
}

// carryNamed rewrites the file that a variable names, and points the variable at the copy.
func (c *carrier) carryNamed(variable, extension string, t *tool) {
	name := c.place("", variable)
	if to := copyName(name) + extension; c.carry(name, to, t) {
		c.Env = append(c.Env, variable+"="+c.PrivateHome+"/"+to)
	}
}

// screen masks a settings file that commands read where it is.
func (c *carrier) screen(name string, t *tool) {
	if s, err := c.read(name); err == nil && !s.Mode.IsDir() {
		if at, _ := c.Inside(name); at != "" {
			// Unless it has credentials the file stays as it is, so its faults are no news.
			warnings, omitted, masks := c.Warnings, c.omissions, len(c.Masks)
			c.Originals = append(c.Originals, Original{s.Path, name})
			c.rewrite(name, s, t)
			if !slices.ContainsFunc(c.Masks[masks:], func(m Mask) bool { return m.Credential }) {
				omitted.localPorts = c.localPorts
				c.Warnings, c.omissions, c.Masks = warnings, omitted, c.Masks[:masks]
			}
		}
	}
}
