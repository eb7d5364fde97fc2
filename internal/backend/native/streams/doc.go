// Package streams carries a command's input and output. Unlike os/exec, it ends
// with the command's own process: neither a background child that holds a pipe
// nor an idle reader delays it.
//
// A command never gets a descriptor of the caller's. Through /proc/self/fd it could
// reopen, truncate or chmod a file, or open the other end of a pipe, and so write to
// whatever reads the caller's input next. It would also share flags such as O_NONBLOCK,
// and a background child could keep the descriptor for good. So a command gets a pipe
// of our making, its own terminal, or a sealed copy of a file ([Seal]).
//
// # Joined commands
//
// When the two ends of one pipe of the caller's go to two commands, both get the same pipe
// of ours, and nothing is relayed between them. The first to start cannot know that a
// second will follow. So it begins as any command does, and [NewSource] or [NewSink] of the
// second joins it:
//
//	apart     command ─▶ our pipe ─ Output ─▶ caller's pipe ─ Input ─▶ our pipe ─▶ command
//	joined    command ───────────────────────────────────────────────▶ our pipe ─▶ command
//	                                          caller's pipe ─ Input ──────┘
//
// The Input stays, so the reading command gets what others write to the caller's pipe, and sees
// the end only when they have closed it too. If that command ends first, the Output takes over.
package streams
