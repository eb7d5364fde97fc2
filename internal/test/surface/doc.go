// Package surface holds the tests of what users read and rely on: the recorded
// API, and the snippets and links in the docs.
package surface
