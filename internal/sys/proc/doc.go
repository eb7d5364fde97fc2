// Package proc finds, inspects and pauses a sandbox's processes from outside, through the
// host's /proc. See proc(5).
package proc
