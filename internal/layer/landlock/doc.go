// Package landlock is the layer that limits which files, TCP ports and processes a
// command can reach. See landlock(7).
//
// [Check] is its probe. [Policy.Enforce] turns a sandbox's view of the files into
// rules, and adds the steps that enforce them. go-landlock makes the ruleset in
// the caller's process. The helper adds the paths to it, because a rule binds to
// an inode, and only the helper can open those of its own mounts.
package landlock
