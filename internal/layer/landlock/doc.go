// Package landlock compiles grants into a Landlock ruleset. go-landlock makes
// the ruleset in the caller; the helper adds the paths, because a rule binds to
// an inode and only the helper can name those of its own mounts.
package landlock
