package backend

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
)

const (
	// MaxArgument is the longest argument or variable that execve(2) takes on every Linux.
	MaxArgument = 128<<10 - 1
	// MaxScript bounds a shell's script. It has to fit in one request to a microVM's guest.
	MaxScript = 15 << 20
	// ScriptFD is the descriptor on which a shell gets a script that is too long to be an
	// argument. The shell closes it before the script's first command.
	ScriptFD = 5
)

// HasLongScript reports whether the command needs the file of WriteScript at ScriptFD.
func (c *Command) HasLongScript() bool {
	return c.Shell && len(c.Args) > 2 && c.Args[1] == "-c" && len(c.Args[2]) > MaxArgument
}

// WriteScript fills the empty file f with a long script, and rewinds it.
func (c *Command) WriteScript(f *os.File) error {
	// The added command shares the first line, so that line numbers stay true.
	if _, err := fmt.Fprintf(f, "exec %d<&-; %s", ScriptFD, c.Args[2]); err != nil {
		return err
	}
	_, err := f.Seek(0, io.SeekStart)
	return err
}

// Argv returns the arguments with which to execute the program name, its own name first.
func (c *Command) Argv(name string) []string {
	argv := slices.Concat([]string{name}, c.Args[1:])
	switch {
	case !c.HasLongScript():
	case name == "bash":
		// Unlike ".", eval leaves BASH_SOURCE and error messages as -c has them. In the C locale,
		// read takes any bytes. It fails at the end of the file, which is where it should stop.
		argv[2] = fmt.Sprintf(`LC_ALL=C IFS= read -r -d '' _script <&%d || :; eval "unset _script; $_script"`, ScriptFD)
	case runtime.GOOS == "linux":
		argv[2] = fmt.Sprintf(". /proc/self/fd/%d", ScriptFD)
	default:
		argv[2] = fmt.Sprintf(". /dev/fd/%d", ScriptFD)
	}
	return argv
}
