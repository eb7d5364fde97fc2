// Package seccomp is the layer that limits which system calls a command may make.
// It compiles a profile into a seccomp filter, without cgo, and supervises that
// filter so that a result can name the calls that were refused.
//
// A filter is a classic BPF program that the kernel runs at each system call
// (seccomp(2)). It sees the architecture, the call's number and the six argument
// registers, but not the memory that they point to. It cannot be removed, and
// children inherit it.
//
// A backend uses [Check], the probe, and a [Filter] (filter_linux.go), which adds the
// step that loads the program, and has the row of the report.
//
// # Compiling
//
// [Compile] is the place to start reading. It works in four stages:
//
//  1. The profile becomes a policy, which is a list of rules for each call
//     (rule.go). The built-in profile is in default.go. A profile in Docker's JSON
//     format is read by load.go and interpreted by docker.go.
//  2. [Options] add guards (guards.go). A guard is a refusal that another layer
//     relies on, so it applies whatever the profile says.
//  3. The policy becomes a decision graph, in which equal tests are shared
//     (graph.go).
//  4. The graph becomes instructions (assemble.go).
//
// A build with cgo and the libseccomp tag can have that library compile the profile's
// rules instead. The guards are still compiled here.
//
// # Supervising
//
// A filter that returns an errno tells nobody. With Options.Notify it instead
// suspends the call and notifies a listener descriptor (seccomp_unotify(2)).
// [Supervise] reads the listener, looks the call up in the same policy, records the
// denial, and answers with the errno that the filter would have returned. probes.go
// says which refusals are worth reporting, and remedy.go what would cure one.
package seccomp
