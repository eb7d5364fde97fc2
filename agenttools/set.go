package agenttools

import (
	"slices"
	"strings"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/agent/bridge"
)

// Set is the tools over one session. It is safe for concurrent use, and what it holds is
// freed when the session closes.
type Set struct {
	session *sandbox.Session
	inner   *bridge.Session

	outputLimit int
	detachAfter time.Duration

	shell   shell
	jobs    jobs
	history history
	seen    seen
	watched watchList
}

// Option is a setting for [New].
type Option func(*Set)

// WithOutputLimit sets how many bytes of a command's output one reply holds. A page of a file, a
// diff or a search holds twice that. The default, also for 0 or less, is 16 KiB.
func WithOutputLimit(bytes int) Option {
	return func(s *Set) {
		if bytes > 0 {
			s.outputLimit = bytes
		}
	}
}

// WithDetachAfter sets the longest time that [Set.Shell] and [Set.JobOutput] wait for a command.
// The call then returns, and the command keeps running as a job. Use it if the caller gives up on
// slow calls. By default, Shell waits until the command ends or times out.
func WithDetachAfter(wait time.Duration) Option {
	return func(s *Set) { s.detachAfter = wait }
}

// New returns the tools over a session. Make one Set for each session, since the Set holds
// the jobs and the steps to undo.
func New(session *sandbox.Session, opts ...Option) *Set {
	s := &Set{session: session, inner: bridge.Of(session), outputLimit: 16 << 10}
	s.seen.start(s.inner)
	s.history.start(s.inner)
	for _, opt := range opts {
		opt(s)
	}
	return s
}

// Session returns the session that the tools act in.
func (s *Set) Session() *sandbox.Session { return s.session }

// Tools returns every tool, for a framework to offer to a model.
func (s *Set) Tools() []Tool {
	return slices.Concat(s.shellTools(), s.fileTools(), s.searchTools(), s.historyTools())
}

// pageSize is how many bytes of a file, a diff or a search one reply holds.
func (s *Set) pageSize() int { return 2 * s.outputLimit }

// Reply is a tool's answer to a model.
type Reply struct {
	Text string
	// Notes are about Text and not part of it, such as where it was cut.
	Notes []string
}

// String returns the text, and then each note in brackets on a line of its own.
func (r Reply) String() string {
	var b strings.Builder
	b.WriteString(r.Text)
	for _, note := range r.Notes {
		if b.Len() > 0 && !strings.HasSuffix(b.String(), "\n") {
			b.WriteByte('\n')
		}
		b.WriteString("[" + note + "]")
	}
	return b.String()
}
