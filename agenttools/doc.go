// Package agenttools gives a model the tools of a coding agent, all confined by one sandbox
// session: shell, job_output, job_kill, read_file, write_file, edit_file, apply_patch, glob,
// grep, diff and undo.
//
//	sb, err := sandbox.New(sandbox.WithWorkspace(".", rootfs.CopyOnWrite()), sandbox.WithToolchains())
//	defer sb.Close()
//	session, err := sb.Open(ctx)
//	set := agenttools.New(session)
//
// # Offering the tools
//
// [Set.Tools] lists them with their schemas, for any framework. The modules under contrib hand
// them to Anthropic's SDK, OpenAI's and eino. Send the model a tool's error as you would its
// reply: it says what to do next. A call that fails has changed nothing, unless its error says
// otherwise, as that of a cancelled command does.
//
// Each tool is also a method, such as [Set.Shell]. To add a tool of your own that changes
// files, run it in [Set.Step], so that undo covers it.
//
// # The workspace
//
// With a copy-on-write workspace, each call first takes in what a person has edited on the
// host, and the model's work reaches the host only when you apply [sandbox.Session.Changes].
// With a workspace that is written directly, there is no undo.
//
// # Limits
//
// Replies hold text from an untrusted command, so escape them before you print them to a
// terminal. Jobs and the steps to undo belong to one [Set], and do not outlast your process.
package agenttools
