// Package mounts compiles a view into the steps that build a sandbox's root.
//
// All that is generated or private lies on one tmpfs, the scratch. Everything
// that an overlay needs is first mounted there under a short fixed name, so no
// user's path ever appears in a mount option.
package mounts
