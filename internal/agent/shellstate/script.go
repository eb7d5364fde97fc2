package shellstate

import "strings"

// File is the name of the state's file, in the sandbox's home directory.
const File = ".sandbox-shell"

const (
	// ownPrefix starts the names of the script's own variables.
	ownPrefix = "__sandbox_"
	// maxVariable is below the kernel's limit on one variable.
	maxVariable = 100 << 10
)

// A report is a series of records. Each is a tag and its fields, and each of those ends in NUL.
const (
	tagBefore = "before" // the state that the command started with
	tagAfter  = "after"  // the state that it left
	tagGone   = "gone"   // the directory that could not be entered
)

// dump returns code that prints a record of the state. "command" passes over functions with
// a builtin's name. The descriptor differs because scripts use the low ones, as for flock,
// and only bash can name a high one.
func dump(tag string) string {
	const next = `command printf '\000'; `
	head := `{ command printf '` + tag + `\000'; command pwd; ` + next + `command umask; ` + next
	return `case ${BASH_VERSION-} in '') ` +
		head + `command set; command export -p; ` + next + next + `} >&8;; *) ` +
		head + `command declare -p; ` + next + `command declare -f; ` + next + `} >&231;; esac 2>/dev/null`
}

// The script is one line, so that the command's line numbers stay true.
var (
	load = `case ${BASH_VERSION-} in '') exec 8>&1; trap 'exit 143' TERM;; *) eval 'exec 231>&1';; esac; exec >&2; ` +
		`__sandbox_command=${__sandbox_inherited-}; unset __sandbox_inherited BASH_EXECUTION_STRING; __sandbox_id=; __sandbox_gone=; ` +
		`if [ -r "$HOME/` + File + `" ]; then command . "$HOME/` + File + `" 2>/dev/null; fi; ` +
		`case $__sandbox_gone in ?*) case ${BASH_VERSION-} in '') ` + gone + ` >&8;; *) ` + gone + ` >&231;; esac; command exit 1;; esac; `
	gone = `command printf '` + tagGone + `\000%s\000' "$__sandbox_gone"`

	// The state is printed after the command, and also by a trap in case the command exits
	// or is ended. Either alone would not do, since the command may set a trap of its own.
	quiet  = `{ __sandbox_status=$?; command set +euxv; unset __sandbox_command; } 2>/dev/null; `
	onExit = `trap ` + quote(quiet+`case ${__sandbox_printed-} in '') `+dump(tagAfter)+`;; esac`) + ` EXIT; `
	finish = `; ` + quiet + dump(tagAfter) + `; __sandbox_printed=1; command exit $__sandbox_status`
)

// Script returns a script for bash or sh, and the variables to run it with. Both of the
// command's streams go to standard error, and standard output is for [ParseReport].
//
// The script leaves out the state before the command if that is known already. With a nil
// known, it reports no state at all.
func Script(command string, known *State) (script string, env []string) {
	// In a variable the command is out of the shell's arguments, where its own `pkill -f`
	// would match it.
	run := `unset __sandbox_id __sandbox_gone; eval "$__sandbox_command"`
	if len(command) <= maxVariable {
		env = []string{"__sandbox_inherited=" + command}
	} else {
		run = `unset __sandbox_id __sandbox_gone; eval ` + quote(command)
	}
	if known == nil {
		return load + run, env
	}
	before := dump(tagBefore)
	if known.entries != nil {
		before = `case $__sandbox_id in ` + quote(known.id) + `) ;; *) ` + before + `;; esac`
	}
	return load + before + "; " + onExit + run + finish, env
}

func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
