package settings

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/spec"
)

// buildKeys holds the variables of compilers and runtimes. Without one, a build or a test usually
// still succeeds, with another result.
var buildKeys = map[kind]string{
	plain: "ci sourcedateepoch nodeenv railsenv rackenv mixenv rustbacktrace rustlog pythonhashseed pythonwarnings pythonioencoding " +
		"cmakebuildtype cmakegenerator crosscompile glibctunables",
	flags: "cc cxx cpp fc ld ar as nm ranlib strip cflags cxxflags cppflags fflags fcflags ldflags ldlibs asflags makeflags " +
		"cmakeargs cmaketoolchainfile cmakeccompilerlauncher cmakecxxcompilerlauncher pkgconfig " +
		"nodeoptions javatooloptions jdkjavaoptions javaoptions javaopts sbtopts rubyopt perl5opt pytestaddopts " +
		"asanoptions lsanoptions msanoptions tsanoptions ubsanoptions",
}

// switchPrefixes start the names of many switches, which carry over if they are booleans or numbers.
const switchPrefixes = "PYTHON NODE_NO_ COREPACK_ CMAKE_ CCACHE_ DOTNET_ OMP_ MKL_ OPENBLAS_ MALLOC_ RUST_ RUSTUP_ RUBY_"

// carryBuildVariable carries a variable if it is a compiler's or a runtime's.
func (f *filter) carryBuildVariable(name, value string) {
	f.tool = &tool{keys: buildKeys}
	k := f.kindOf(name)
	switch {
	case name != strings.ToUpper(name):
	case name == "MAKEFLAGS" && f.getenv("MAKELEVEL") != "": // a running make's, whose job server stays outside
	case k == plain || k == flags:
		f.carryOptions(k, name, value)
	case k == unknown && isSwitch(name) && !strings.Contains(value, "/") && (isBoolean(value) || f.isInert(name, value)):
		f.Env = append(f.Env, name+"="+value)
	}
}

func isSwitch(name string) bool {
	return strings.HasSuffix(name, "_NUM_THREADS") ||
		slices.ContainsFunc(strings.Fields(switchPrefixes), func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// carryOptions warns of whatever it leaves out, since nothing else would.
func (f *filter) carryOptions(k kind, name, value string) {
	// An editor's debugger puts its own script in NODE_OPTIONS, and Node would not start without it.
	if k == flags && slices.ContainsFunc(strings.FieldsFunc(value, endsPath), f.isOutOfSight) {
		f.warn("%s is left out, because it names a path that commands cannot see: allow that path with %s, or pass the variable with %s",
			name, spec.WithReadOnly, passing(name))
		return
	}
	clean, ok := f.entryOf(k, name, value)
	if ok && clean != "" {
		f.Env = append(f.Env, name+"="+clean)
	}
	if clean != value {
		f.warn("all or part of %s is left out, because it might be secret or cannot work inside: keep it with %s", name, passing(name))
	}
}

// passing is the option that gives commands a variable as it is.
func passing(name string) spec.Option {
	return spec.Option{Go: spec.WithEnv.Go, CLI: spec.WithEnv.CLI + " " + name}
}

func endsPath(r rune) bool { return strings.ContainsRune(" \t\n\"'=,:", r) }

// isOutOfSight reports whether a word is, or is an option such as -I with, a path that only the
// host has at that place.
func (f *filter) isOutOfSight(word string) bool {
	if slash := strings.IndexByte(word, '/'); slash > 0 && word[0] == '-' {
		word = word[slash:]
	}
	if !path.IsAbs(word) || listed("/ /tmp /var/tmp", path.Clean(word)) {
		return false
	}
	if at, _ := f.Inside(word); at != "" {
		return false
	}
	_, err := f.read(word)
	return !errors.Is(err, fs.ErrNotExist)
}
