// Package events has the machinery behind the public WithObserver and WithEventLog: the
// [Queue] that keeps an observer from stalling a command, the [Budget] that keeps a command from
// flooding an observer, the [Masks] that keep secrets out of events, and the [Log] file.
//
// The event itself is declared in the root package, since it holds that package's types.
package events
