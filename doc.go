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
// [Session], whose files and background processes last from one command to the
// next. [Sandbox.Wrap] confines existing os/exec code.
//
// A non-zero exit, a timeout and an out-of-memory kill are results, not errors.
// An error means that the command could not be run, or that the context ended.
// When a command fails, [Result.Denials] says what the sandbox refused it.
//
// # Choosing what a command can reach
//
// Files: [WithWorkspace], [WithReadOnly], [WithReadWrite], [WithHidden],
// [WithToolchains], and [WithOverlay] for an image. Variables: [WithEnv].
// Network: [WithEgressPolicy] or [WithHostNetwork]. Resources: [WithCgroup],
// [WithTimeout], [WithDiskLimit]. A kernel of its own: [WithMicroVM].
//
// # Hosts that lack a layer
//
// A layer that cannot be enforced makes [New] fail with [ErrUnsupported], the
// cause and the remedy, unless it is marked [Optional]. [Sandbox.Report] and
// [Probe] say what holds here and what it cannot stop, and every [Result] lists
// its layers.
//
// # Limits
//
// The layers need Linux on amd64 or arm64. The package compiles elsewhere,
// where only [Disabled] works. A sandbox's first process is the running binary,
// executed again, so plugins and C libraries cannot use it. Without a microVM
// the kernel is shared, and a kernel bug can defeat every layer.
package sandbox
