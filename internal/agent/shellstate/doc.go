// Package shellstate carries a shell's directory, variables and functions from one
// process to the next.
//
// Each command gets a new shell, so that it has its own timeout, usage and denials, and so
// that no process is left between commands to make checkpoints slow. The shell that [Script]
// describes reads a file, runs the command, and prints its state as it exits. [Update] then
// writes into that file what the command changed. The file lies in the sandbox, so a
// checkpoint holds it. It holds only changes, so a fork under another policy gets that
// policy's own variables.
//
// The file is a shell script. Its first line gives the format's version. Each entry follows
// a comment with its key and its length in bytes.
package shellstate
