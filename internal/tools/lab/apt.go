//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// apt downloads Debian's packages into a directory, from which it takes its settings.
// It installs nothing.
type apt struct {
	dir     string
	private bool // it has its own package lists, and takes no package to be installed
}

// privateApt returns an apt for another architecture, or for another release on the
// machine's own Debian mirror. An empty release stands for the machine's own sources.
func privateApt(ctx context.Context, dir, release, arch string) (apt, error) {
	a := apt{dir: dir, private: true}
	errs := []error{os.MkdirAll(dir+"/lists/partial", 0o755), os.MkdirAll(dir+"/archives/partial", 0o755)}
	// The lists that are cleared hold the machine's hooks, which expect its own state.
	settings := "#clear APT::Architectures;\n#clear APT::Update;\n#clear Acquire::IndexTargets::deb::DEP-11;\n" +
		fmt.Sprintf("APT::Architecture %q;\nAPT::Architectures {%[1]q;};\n", arch)
	if release != "" {
		mirror, err := debianMirror(ctx)
		errs = append(errs, err, os.WriteFile(dir+"/sources.list", fmt.Appendf(nil, "deb %s %s main\n", mirror, release), 0o644))
		settings += "Dir::Etc::sourceparts \"/dev/null\";\nAPT::Default-Release \"\";\n"
	}
	if err := errors.Join(append(errs, os.WriteFile(dir+"/apt.conf", []byte(settings), 0o644))...); err != nil {
		return a, err
	}
	_, err := a.run(ctx, "apt-get", "update", "--error-on=any")
	return a, err
}

// debianMirror returns the address from which the machine's apt gets Debian's main
// archive.
func debianMirror(ctx context.Context) (string, error) {
	list, err := tool(ctx, "", "apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian", "Component: main")
	if err == nil && list == "" {
		err = errors.New("apt knows no Debian mirror: run apt-get update")
	}
	mirror, _, _ := strings.Cut(list, "\n")
	return mirror, err
}

func (a apt) run(ctx context.Context, program string, args ...string) (string, error) {
	var options []string
	if a.private {
		options = []string{
			"-c", a.dir + "/apt.conf", "-o", "Dir::State=" + a.dir, "-o", "Dir::Cache=" + a.dir,
			"-o", "Dir::State::status=" + os.DevNull, "-o", "Debug::NoLocking=true",
		}
		if _, err := os.Stat(a.dir + "/sources.list"); err == nil {
			options = append(options, "-o", "Dir::Etc::sourcelist="+a.dir+"/sources.list")
		}
	}
	return tool(ctx, a.dir, program, append(options, args...)...)
}

// unpack puts the files of the named packages in tree.
func (a apt) unpack(ctx context.Context, tree string, packages ...string) error {
	if _, err := a.run(ctx, "apt-get", append([]string{"download"}, packages...)...); err != nil {
		return fmt.Errorf("%w\nif the package lists are old, run apt-get update", err)
	}
	return extractAll(ctx, a.dir, tree)
}

// unpackWithDependencies is like unpack, and adds all that the packages depend on.
func (a apt) unpackWithDependencies(ctx context.Context, tree string, packages ...string) error {
	if _, err := a.run(ctx, "apt-get", append([]string{"install", "--download-only", "--yes", "--no-install-recommends"}, packages...)...); err != nil {
		return err
	}
	return extractAll(ctx, a.dir+"/archives", tree)
}

// extractAll extracts the packages in dir, and deletes them.
func extractAll(ctx context.Context, dir, tree string) error {
	entries, err := os.ReadDir(dir)
	if err := errors.Join(err, os.MkdirAll(tree, 0o755)); err != nil {
		return err
	}
	for _, entry := range entries {
		if deb := filepath.Join(dir, entry.Name()); filepath.Ext(deb) == ".deb" {
			if err := errors.Join(extract(ctx, deb, tree), os.Remove(deb)); err != nil {
				return fmt.Errorf("%s: %w", entry.Name(), err)
			}
		}
	}
	return nil
}

// extract differs from dpkg-deb -x in that it keeps the symlinks of a merged /usr.
func extract(ctx context.Context, deb, tree string) error {
	args := []string{"-c", `dpkg-deb --fsys-tarfile "$0" | tar -xp --no-same-owner --keep-directory-symlink "$@"`, deb, "-C", tree}
	for _, dir := range unwantedDirs {
		args = append(args, "--exclude=."+dir+"*")
	}
	_, err := output(exec.CommandContext(ctx, "bash", append([]string{"-o", "pipefail"}, args...)...))
	return err
}
