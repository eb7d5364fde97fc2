package sandbox

import "context"

// Runner runs commands. A [*Sandbox] gives each command a fresh sandbox, and a
// [*Session] runs them all in one. Code that accepts a Runner works with either,
// and its tests can pass a sandboxtest.Fake.
type Runner interface {
	Run(context.Context, Cmd) (*Result, error)
}

var (
	_ Runner = (*Sandbox)(nil)
	_ Runner = (*Session)(nil)
)
