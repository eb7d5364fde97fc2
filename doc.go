// Package sandbox runs an untrusted command inside independent isolation
// layers, and returns its exit code and output.
//
//	sb, err := sandbox.New(sandbox.WithWorkspace("."))
//	if err != nil {
//		return err
//	}
//	defer sb.Close()
//
//	res, err := sb.Run(ctx, sandbox.Shell("make test"))
//
// It needs no cgo, root, daemon, outside program or call in main. With no
// options a command gets namespaces with a private root, Landlock, seccomp, no
// capabilities, no network and a clean environment.
//
// # Running commands
//
// [Sandbox.Run] gives each command a fresh sandbox. [Sandbox.Open] returns a
// [Session], whose files and background processes persist from one command to the
// next. Both are a [Runner]. [Sandbox.Wrap] confines existing os/exec code.
//
// [Session.Checkpoint] records a session's files, for [Session.Restore] to undo later work
// and for [Sandbox.Resume] to fork. [Session.Sync] takes in a person's edits, and
// [Sandbox.OpenAt] opens a session that outlasts its process.
//
// A non-zero exit, a timeout and an out-of-memory kill are results, not errors.
// An error means that the command could not be run, or that the context ended.
// When a command fails, [Result.Denials] lists what the sandbox blocked.
//
// # Choosing what a command can reach
//
// Files: [WithWorkspace], [WithReadOnly], [WithReadWrite], [WithHidden], [WithMount],
// [WithToolchains], [WithOverlay] for an image, and [WithHostScratch] for a host without
// namespaces. Variables: [WithEnv]. Network: [WithEgressPolicy] or [WithHostNetwork], and
// [WithNetwork] between sandboxes. Resources: [WithCgroup], [WithCommandLimits], [WithTimeout],
// [WithDiskLimit]. A separate kernel: [WithMicroVM].
//
// # Watching what happens
//
// [WithObserver] and [WithEventLog] report each session, command, denial and network decision
// as an [Event].
//
// # Hosts that lack a layer
//
// If the host cannot enforce a layer, [New] fails with an [*UnsupportedError] that
// gives the cause and the remedy, unless the layer is marked [Optional].
// [Sandbox.Report] and [Probe] say which layers are enforced and what each cannot
// stop. Every [Result] lists the layers that confined its command.
//
// # Limits
//
// The layers need Linux on amd64 or arm64. The package compiles on other systems,
// where only [Disabled] works. Without a microVM the sandbox shares the host's
// kernel, and a kernel bug can defeat every layer.
//
// To start a sandbox, the package executes the running program again and takes
// over during package initialization, before main. The init function of a package
// that does not depend on os, such as one that imports only syscall, can run in
// that process too. A Go plugin or a C library built from Go cannot use this
// package.
package sandbox
