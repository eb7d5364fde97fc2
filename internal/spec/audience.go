package spec

// Audience is who reads the messages of this process.
type Audience int

// The audiences.
const (
	// GoProgram is an importer of the library, and the default.
	GoProgram Audience = iota
	// CommandLine is a user of the sandbox command.
	CommandLine
	// Either is for a microVM's guest, which does not know who started it.
	Either
)

var audience Audience

// SetAudience is for the main functions of this module's own commands, before they
// start a goroutine. It applies to the whole process, because a message's text
// is fixed as soon as an error wraps it, far from the code that will print it.
func SetAudience(a Audience) { audience = a }

// Prefix starts the text of err with "sandbox: ", for a public function to return.
// The sandbox command starts each of its messages that way itself, so for
// [CommandLine] err is returned as it is. A nil err stays nil.
func Prefix(err error) error {
	if err == nil || audience == CommandLine {
		return err
	}
	return &prefixed{err}
}

type prefixed struct{ err error }

func (e *prefixed) Error() string { return "sandbox: " + e.err.Error() }
func (e *prefixed) Unwrap() error { return e.err }

// Unprefix undoes Prefix, for a public function that passes on the error of another.
func Unprefix(err error) error {
	if p, ok := err.(*prefixed); ok { //nolint:errorlint // one that is wrapped has to stay
		return p.err
	}
	return err
}

// PolicyError is a mistake in a policy.Policy. The sandbox command builds a Policy
// from its flags too, and prints only Err to a user who gave no policy file.
type PolicyError struct{ Err error }

func (e *PolicyError) Error() string { return "policy: " + e.Err.Error() }
func (e *PolicyError) Unwrap() error { return e.Err }
