// Package surface tests the repository as a whole rather than a running sandbox:
// the recorded API, the snippets and links in the docs, which package may import
// which, and that no code depends on the wording of a message.
package surface
