// Package owner works on directory trees that a sandbox wrote, or will see.
//
// Such a tree can hold files that the calling user cannot access: they have mode 000, or
// belong to one of the user's subordinate ids. An [Agent] first tries each system call
// itself. If the kernel refuses, it repeats the call in a helper process that is root of
// a user namespace with the tree's id map.
//
// Every call names one entry of an open directory and follows no symlink, so a command
// that changes the tree meanwhile cannot redirect it.
package owner

import (
	"errors"
	"strconv"
)

// MaxDepth is the deepest nesting of directories that a walk enters. Each level
// holds a descriptor.
const MaxDepth = 512

// ErrTooDeep ends a walk that passes MaxDepth.
var ErrTooDeep = errors.New("directories are nested more than " + strconv.Itoa(MaxDepth) + " deep")
