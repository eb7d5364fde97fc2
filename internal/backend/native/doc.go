// Package native is the backend that runs commands as processes on the host. It holds
// the order in which the layers act. What each layer does is in that layer's package,
// under internal/layer.
//
// Each sandbox has a helper: this same program, started again as the sandbox's first
// process. The layers add system calls to a plan, and the helper carries the plan out.
//
// Read the files in this order:
//
//   - order_linux.go lists every step, from a new helper to a running command.
//   - engine_linux.go finds out which layers the host has, and compiles the policy.
//   - isolated_linux.go and shared_linux.go are the two set-ups: with namespaces, and
//     without them.
//   - open_linux.go takes one sandbox through its stages, and process_linux.go one command.
//   - spawn_linux.go has the steps that belong to no layer, such as execve.
package native
