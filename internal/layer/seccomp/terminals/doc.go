// Package terminals lets the commands of a sandbox without namespaces make terminals, while the
// caller's other terminals stay closed to them.
//
// All of those share the host's /dev/pts. Landlock can open that directory only as a whole, and
// cannot name a terminal that is made later. So it keeps all of /dev/pts closed, and the seccomp
// supervisor opens the sandbox's own terminals for it, and adds the descriptors to the command.
//
// A path that was read from the command's memory only chooses among the sandbox's own terminals.
// Any other call goes on to the kernel, where Landlock checks it. So a command gains nothing by
// changing the path while its call waits.
//
// A terminal's name cannot be opened for reading alone, since the supervisor would have to see
// every open for that. And opening a terminal never makes it the controlling one; that takes
// TIOCSCTTY, as in login_tty(3).
package terminals
