// Package setid lets commands give set-id bits and capabilities to an image's files, while seccomp
// keeps both from the host's.
//
// A filter cannot see which file a call names, so it hands every such call to the supervisor. The
// supervisor must not check the file and then let the call run, because another thread could swap
// the path or the descriptor in between. So an [Assistant] makes the call itself, in three steps:
//
//  1. It copies the arguments, and opens the file as the calling thread would.
//  2. It checks that this descriptor lies on one of the sandbox's own mounts.
//  3. It makes the call on the same descriptor.
//
// Steps 1 and 3 run in a child of the helper that has the thread's ids and capabilities, so the
// kernel checks the permissions. That child is under the sandbox's Landlock rules, but not under
// further ones that the command has added.
package setid
