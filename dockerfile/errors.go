package dockerfile

import (
	"fmt"
	"strings"

	"github.com/sandbox/sandbox"
)

// Error is a mistake in a Dockerfile, or the failure of one of its steps.
type Error struct {
	// File is the path of the Dockerfile.
	File string
	// Line is where the instruction starts, counted from 1. For an ONBUILD trigger it is
	// the line of the FROM that set it off. It is 0 for a fault of the whole file.
	Line int
	// Instruction is the text of the instruction, on one line. It is empty if the file
	// could not be parsed.
	Instruction string
	// Output is the last 16 KiB that a RUN printed.
	Output string
	// Denials lists what the sandbox refused to a RUN or an ADD, with the settings that
	// would allow it.
	Denials []sandbox.Denial
	// Err is the cause. For a command that failed it is a *sandbox.ExitError.
	Err error
}

// Error gives the place, the instruction, the cause and the output.
func (e *Error) Error() string {
	text := e.File
	if e.Line > 0 {
		text += fmt.Sprintf(":%d", e.Line)
	}
	if e.Instruction != "" {
		text += ": " + shorten(e.Instruction)
	}
	text += ": " + e.Err.Error()
	if output := strings.TrimRight(e.Output, "\n"); output != "" {
		text += "\n" + output
	}
	return text
}

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

// shorten makes an instruction fit a line of a message.
func shorten(instruction string) string {
	const most = 160
	runes := []rune(strings.Join(strings.Fields(instruction), " "))
	if len(runes) > most {
		return string(runes[:most]) + "..."
	}
	return string(runes)
}

const maxOutput = 16 << 10

// tail is a writer that keeps the end of a stream.
type tail struct{ kept []byte }

func (t *tail) String() string { return string(t.kept) }

func (t *tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p[max(0, len(p)-maxOutput):]...)
	t.kept = t.kept[max(0, len(t.kept)-maxOutput):]
	return len(p), nil
}
