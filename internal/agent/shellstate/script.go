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

// The script is one line, so that the command's line numbers stay true. It is also short, since
// parsing it is a tenth of a call's cost.
const (
	next = `command printf \\0;`
	// record prints the state, with the tag in __sandbox_tag. "command" passes over functions
	// that have a builtin's name.
	record = `command printf %s\\0 "$__sandbox_tag";command pwd;` + next + `command umask;` + next
	// The descriptors differ because scripts use the low ones, as for flock, and only bash can
	// name a high one.
	setUp = `case ${BASH_VERSION-} in '') exec 8>&1; trap 'exit 143' TERM; __sandbox_fd=8 __sandbox_dump='command set;command export -p;` + next + `';; ` +
		`*) eval 'exec 231>&1'; __sandbox_fd=231 __sandbox_dump='command declare -p;` + next + `command declare -f;';; esac; exec >&2; ` +
		`__sandbox_dump='{ ` + record + `'$__sandbox_dump'` + next + ` } >&'$__sandbox_fd; `
	load = setUp + `__sandbox_command=${__sandbox_inherited-} __sandbox_id= __sandbox_gone=; unset __sandbox_inherited BASH_EXECUTION_STRING; ` +
		`[ ! -r ~/` + File + ` ] || command . ~/` + File + ` 2>/dev/null; ` +
		`case $__sandbox_gone in ?*) command printf '` + tagGone + `\000%s\000' "$__sandbox_gone" >&"$__sandbox_fd"; command exit 1;; esac; `
	before = `__sandbox_tag=` + tagBefore + `; eval "$__sandbox_dump" 2>/dev/null`

	// The state is printed after the command, and also by a trap in case the command exits
	// or is ended. Either alone would not do, since the command may set a trap of its own.
	after  = `{ __sandbox_status=$?; command set +euxv; unset __sandbox_command; __sandbox_tag=` + tagAfter + `; eval "$__sandbox_dump"; __sandbox_dump=; } 2>/dev/null`
	onExit = `trap '` + after + `' EXIT; `
	finish = `; ` + after + `; command exit "$__sandbox_status"`
)

// Script returns a script for bash or sh, and the variables to run it with. Both of the
// command's streams go to standard error, and standard output is for [ParseReport].
//
// The script leaves out the state before the command if that is known already. With a nil
// known, it reports no state at all.
func Script(command string, known *State) (script string, env []string) {
	// In a variable the command is out of the shell's arguments, where its own `pkill -f`
	// would match it.
	run := `eval "$__sandbox_command"`
	if len(command) <= maxVariable {
		env = []string{"__sandbox_inherited=" + command}
	} else {
		run = `eval ` + quote(command)
	}
	if known == nil {
		return load + run, env
	}
	first := before
	if known.entries != nil {
		first = `case $__sandbox_id in ` + quote(known.id) + `) ;; *) ` + before + `;; esac`
	}
	return load + first + "; " + onExit + run + finish, env
}

func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
