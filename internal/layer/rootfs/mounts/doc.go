// Package mounts compiles a view into the system calls that build a sandbox's root file
// system. It only adds steps to a plan, which the helper then runs in the sandbox's
// mount namespace. See mount_namespaces(7) and pivot_root(2).
//
// Every generated file, mask and private directory lies on one tmpfs, called the
// scratch. The directories that an overlay needs are first mounted on the scratch under
// short generated names. A user's path therefore never appears in a mount option, where
// a comma or a colon would change its meaning.
package mounts
