// Package owner works on trees that a sandbox wrote, or will see.
//
// Such a tree can hold files that its own maker cannot touch: they have mode
// 000, or belong to one of the caller's subordinate ids. An [Agent] tries each
// system call itself, and repeats a refused one in a helper that is root of a
// user namespace with the tree's id map. Every call names one entry of an open
// folder and follows no link, so a tree that changes meanwhile cannot lead it
// elsewhere.
package owner

// MaxDepth is the deepest nesting of folders that a walk enters. Each level
// holds a descriptor.
const MaxDepth = 512
