package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/sandbox/sandbox/internal/spec"
)

// Event is one thing that happened in a sandbox, for [WithObserver]. Its Kind says which
// fields are set. See [Event.MarshalJSON] for its JSON form.
//
// An event holds no output and no environment. In its text, the value of an egress secret,
// and any variable's value of 8 bytes or more, reads "[$NAME]". The credentials, query and
// fragment of a URL read "[redacted]".
type Event struct {
	Kind EventKind
	Time time.Time
	// Session is the [Session.ID]. Each [Sandbox.Run] and wrapped command has one of its own.
	Session string
	// Command numbers a session's commands from 1. It is 0 if the event is not about one
	// command, or if the sandbox cannot tell which.
	Command int

	// Args is the program and its arguments, cut off at 64 KiB.
	Args []string
	// Dir is the command's [Cmd.Dir], or the host directory that rootfs.Changes.Apply writes to.
	Dir string

	// ExitCode, Reason and Usage are as in [Result]. Reason is empty if the command could
	// not be started.
	ExitCode int
	Reason   Reason
	Usage    Usage

	Denial  *Denial          // nil unless Kind is [EventDenial]
	Network *NetworkDecision // nil unless Kind is [EventNetwork]

	// Paths lists the paths that Apply set out to change, cut off at 64 KiB.
	Paths []string
	// Count is the full number of those paths, or the number of events that were dropped.
	Count int
	// Duration is how long a Checkpoint, Restore or Apply took.
	Duration time.Duration
	// Error is the text of the call's error, if it failed.
	Error string

	ctx context.Context
}

// EventKind says what an [Event] is about. Later versions may add kinds.
type EventKind string

// The kinds of event. A close follows each open, and an exit each start, even after a failure.
// The names after a colon are the fields of [Event] that the kind sets, besides Kind, Time,
// Session and Command.
const (
	EventOpen       EventKind = "open"       // a session begins to open
	EventStart      EventKind = "start"      // a command is about to start: Args, Dir
	EventExit       EventKind = "exit"       // a command has ended: ExitCode, Reason, Usage, Error
	EventDenial     EventKind = "denial"     // the sandbox blocked something: Denial
	EventNetwork    EventKind = "network"    // the egress gateway decided: Network
	EventCheckpoint EventKind = "checkpoint" // [Session.Checkpoint] ended: Duration, Error
	EventRestore    EventKind = "restore"    // [Session.Restore] ended: Duration, Error
	EventApply      EventKind = "apply"      // Changes.Apply ended: Dir, Paths, Count, Duration, Error
	EventClose      EventKind = "close"      // a session has closed, or failed to open: Error
	EventDropped    EventKind = "dropped"    // events were left out: Count
)

// NetworkDecision is the egress gateway's verdict on a connection, a request or a name.
type NetworkDecision struct {
	Host string `json:"host"`
	// Port is 0 if the name was refused when it was looked up.
	Port    int  `json:"port,omitempty"`
	Allowed bool `json:"allowed"`
	// Rule is the rule that decided, or "Ask" if egress.Policy.Ask did. It is empty if neither
	// did.
	Rule string `json:"rule,omitempty"`
	// Reason says why it was refused.
	Reason string `json:"reason,omitempty"`
	// Method and Path are set for an allowed request that the gateway could read.
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
}

// Context returns a context with the values of the one that was given to the call behind the
// event, such as a tracer's current span. For a denial, a network decision and a close, that call
// is the session's opening. The context is never cancelled.
func (e Event) Context() context.Context {
	if e.ctx == nil {
		return context.Background()
	}
	return context.WithoutCancel(e.ctx)
}

const eventVersion = 1

// eventJSON is the JSON form of an Event. Its keys are released, and must stay. A log is
// recognised by the first two.
type eventJSON struct {
	Version  int              `json:"version"`
	Kind     EventKind        `json:"kind"`
	Time     time.Time        `json:"time"`
	Session  string           `json:"session,omitempty"`
	Command  int              `json:"command,omitempty"`
	Args     []string         `json:"args,omitempty"`
	Dir      string           `json:"dir,omitempty"`
	ExitCode *int             `json:"exit_code,omitempty"`
	Reason   Reason           `json:"reason,omitempty"`
	Usage    spec.UsageJSON   `json:"usage,omitzero"`
	Denial   *spec.DenialJSON `json:"denial,omitempty"`
	Network  *NetworkDecision `json:"network,omitempty"`
	Paths    []string         `json:"paths,omitempty"`
	Count    int              `json:"count,omitempty"`
	Seconds  float64          `json:"seconds,omitempty"`
	Error    string           `json:"error,omitempty"`
}

// MarshalJSON writes e as [WithEventLog] does, without the keys that are empty:
//
//	{"version":1,"kind":"start","time":"2026-05-04T09:30:00.123456789Z",
//	 "session":"5f0c…","command":1,"args":["make","test"]}
//
// "usage" and "denial" are as in [Result.MarshalJSON], and Duration is "seconds". New keys and
// kinds leave the version as it is.
func (e Event) MarshalJSON() ([]byte, error) {
	form := eventJSON{
		Version: eventVersion, Kind: e.Kind, Time: e.Time.UTC(), Session: e.Session, Command: e.Command,
		Args: e.Args, Dir: e.Dir, Reason: e.Reason,
		Usage:  spec.UsageJSON{WallSeconds: e.Usage.WallTime.Seconds(), CPUSeconds: e.Usage.CPUTime.Seconds(), PeakMemory: e.Usage.PeakMemory},
		Denial: (*spec.DenialJSON)(e.Denial), Network: e.Network,
		Paths: e.Paths, Count: e.Count, Seconds: e.Duration.Seconds(), Error: e.Error,
	}
	if e.Reason != "" {
		form.ExitCode = &e.ExitCode
	}
	return marshal(form)
}

// UnmarshalJSON reads what [Event.MarshalJSON] writes. Another version is an error.
func (e *Event) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var form eventJSON
	if err := json.Unmarshal(data, &form); err != nil {
		return err
	}
	if form.Version != eventVersion {
		return prefix(fmt.Errorf("an event has version %d, and this program reads version %d", form.Version, eventVersion))
	}
	*e = Event{
		Kind: form.Kind, Time: form.Time, Session: form.Session, Command: form.Command,
		Args: form.Args, Dir: form.Dir, Reason: form.Reason,
		Usage:  Usage{fromSeconds(form.Usage.WallSeconds), fromSeconds(form.Usage.CPUSeconds), form.Usage.PeakMemory},
		Denial: (*Denial)(form.Denial), Network: form.Network,
		Paths: form.Paths, Count: form.Count, Duration: fromSeconds(form.Seconds), Error: form.Error,
	}
	if form.ExitCode != nil {
		e.ExitCode = *form.ExitCode
	}
	return nil
}
