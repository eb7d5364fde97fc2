// Package kernel says which Linux kernel is running. Prefer trying a feature to
// asking for a version: distributions backport features, and switch others off.
package kernel
