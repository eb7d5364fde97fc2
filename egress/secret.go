package egress

import (
	"fmt"
	"io"
	"log/slog"
)

// Secret is a credential that stays outside the sandbox. The command finds a
// placeholder in the variable Env. Where it sends that in a header, over
// HTTPS, to one of Hosts, the server receives Value.
type Secret struct {
	// Env names the variable that holds the placeholder.
	Env string

	// Value is the credential.
	Value Value

	// Hosts lists the host patterns that receive it; "*" is not accepted. One
	// without a port covers every allowed port. [Policy.Allow] has to allow
	// them too.
	Hosts []string

	// Headers lists the request headers in which the placeholder is replaced.
	// The default is all of them.
	Headers []string
}

// NewSecret returns a secret for the variable env, bound to hosts.
func NewSecret(env, value string, hosts ...string) Secret {
	return Secret{Env: env, Value: NewValue(value), Hosts: hosts}
}

// Value is text that prints, logs and marshals as "[redacted]". The zero value
// is empty.
type Value struct {
	// fmt skips the methods of a value in an unexported field, and follows
	// pointers, but nothing looks inside a function.
	reveal func() string
}

const redacted = "[redacted]"

// NewValue hides text.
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
