package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sandbox/sandbox"
)

// message formats an error for a terminal. It escapes control characters, and
// indents every line after the first, so that no line can pass for a message of its
// own.
func message(err error) string {
	lines := strings.Split(err.Error(), "\n")
	for i, line := range lines {
		lines[i] = printable(line)
	}
	return strings.Join(lines, "\n  ")
}

// describeDenial formats a denial as one line. The command chose the names in it, so
// they are escaped.
func describeDenial(d sandbox.Denial) string {
	if d.Kind == sandbox.DeniedMore {
		return fmt.Sprintf("%d further denials", d.Count)
	}
	line := fmt.Sprintf("denied %s %s", printable(string(d.Kind)), shellWord(d.Name))
	if d.Kind == sandbox.DeniedLimit {
		line = fmt.Sprintf("reached the %s limit", printable(d.Name))
	}
	if d.Detail != "" {
		line += " (" + printable(d.Detail) + ")"
	}
	if d.Count > 1 {
		line += fmt.Sprintf(", %d times", d.Count)
	}
	if len(d.Flag) > 0 {
		line += "; allow with " + shellWords(d.Flag)
	}
	return line
}

// describeDenials returns a line for each denial. If they advise several flags, a
// last line gathers those for the user to copy.
func describeDenials(denials []sandbox.Denial) (lines []string) {
	for _, d := range denials {
		lines = append(lines, describeDenial(d))
	}
	if flags := advisedFlags(denials); len(flags) > 1 {
		lines = append(lines, "to allow all of these: "+strings.Join(flags, " "))
	}
	return lines
}

// advisedFlags returns each flag that the denials advise once, quoted for a shell.
func advisedFlags(denials []sandbox.Denial) (flags []string) {
	for _, d := range denials {
		if flag := shellWords(d.Flag); flag != "" && !slices.Contains(flags, flag) {
			flags = append(flags, flag)
		}
	}
	return flags
}
