package egress

import (
	"fmt"
	"io"
	"log/slog"
)

// Secret is a credential that stays outside the sandbox. The command sees only a
// placeholder, in the environment variable Env. When it sends the placeholder in a
// header of an HTTPS request to one of Hosts, the server receives Value instead.
//
// A Secret with only Env, and Params or Prefix, adds those to the policy's other
// secrets of that variable.
type Secret struct {
	// Env names the variable that holds the placeholder.
	Env string

	// Value is the credential.
	Value Value

	// Hosts lists the host patterns that may receive the credential. "*" is not
	// accepted. A pattern without a port covers every allowed port. The hosts must
	// also be in [Policy.Allow].
	Hosts []string

	// Headers lists the request headers in which the placeholder is replaced.
	// The default is all of them.
	Headers []string

	// Params lists the parameters in which the placeholder is replaced too, in a URL's
	// query or in a form. The default is none.
	Params []string

	// Prefix is how the placeholder starts, for a client that checks the shape of its key, as in
	// "xoxb-". Commands can read it, and it is never taken from Value. It may have up to 64
	// letters, digits, "_", "-" and ".". By default the placeholder starts with "sandbox".
	Prefix string
}

// NewSecret returns a secret for the variable env, bound to hosts.
func NewSecret(env, value string, hosts ...string) Secret {
	return Secret{Env: env, Value: NewValue(value), Hosts: hosts}
}

// Value is text that prints, logs and marshals as "[redacted]". The zero value
// is empty.
type Value struct {
	// The text is held in a closure. When a Value is an unexported field, fmt prints
	// it by reflection without calling its methods, and reflection cannot look inside
	// a function.
	reveal func() string
}

const redacted = "[redacted]"

// NewValue returns a Value that holds text.
func NewValue(text string) Value { return Value{func() string { return text }} }

// Reveal returns the text.
func (v Value) Reveal() string {
	if v.reveal == nil {
		return ""
	}
	return v.reveal()
}

// String returns "[redacted]".
func (Value) String() string { return redacted }

// Format writes "[redacted]" for every verb.
func (Value) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText returns "[redacted]".
func (Value) MarshalText() ([]byte, error) { return []byte(redacted), nil }

// LogValue returns "[redacted]".
func (Value) LogValue() slog.Value { return slog.StringValue(redacted) }
