package gateway

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/scrub"
)

const (
	maxSecret      = 16 << 10
	minPlaceholder = 20 // long enough not to occur by chance
	minDistinct    = 12 // a shorter secret could be part of another value by chance

	// Every placeholder has this word, at its start or after the secret's Prefix.
	placeholderWord = "sandbox"
)

// validPrefix has only characters that URL and JSON escaping leave alone.
var validPrefix = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w.-]{0,64}$`) })

type secret struct {
	env, placeholder string
	value            egress.Value
	hosts            []rules.Pattern
	headers          []string // canonical; empty for all
	params           []string
}

func compileSecrets(in []egress.Secret) (list []secret, err error) {
	for i, given := range in {
		// The error does not quote the name. If the caller swapped the arguments,
		// it is the secret.
		if !isVariable(given.Env) {
			return nil, fmt.Errorf("secret number %d: its variable's name must be letters, digits and _", i+1)
		}
		if onlyAdds(given) {
			if !slices.ContainsFunc(in, func(s egress.Secret) bool { return s.Env == given.Env && !onlyAdds(s) }) {
				return nil, fmt.Errorf("no secret is named %s, so it cannot have a prefix or parameters", given.Env)
			}
			continue
		}
		given, err := completed(given, in)
		if err != nil {
			return nil, fmt.Errorf("secret %s: %w", given.Env, err)
		}
		s, err := compileSecret(given)
		if err != nil {
			return nil, fmt.Errorf("secret %s: %w", given.Env, err)
		}
		for _, other := range list {
			if other.env != s.env {
				continue
			}
			if other.value.Reveal() != s.value.Reveal() {
				return nil, fmt.Errorf("secret %s: it is given twice, with different values", s.env)
			}
			s.placeholder = other.placeholder
		}
		list = append(list, s)
	}
	return list, nil
}

// onlyAdds reports whether s does no more than add to the other secrets of its variable.
func onlyAdds(s egress.Secret) bool {
	return s.Value.Reveal() == "" && len(s.Hosts)+len(s.Headers) == 0 && (s.Prefix != "" || len(s.Params) > 0)
}

// completed returns s with what the other entries for its variable add. They share one
// placeholder, and so one prefix.
func completed(s egress.Secret, all []egress.Secret) (egress.Secret, error) {
	for _, other := range all {
		if other.Env != s.Env {
			continue
		}
		if s.Prefix != "" && other.Prefix != "" && s.Prefix != other.Prefix {
			return s, errors.New("it is given twice, with different prefixes")
		}
		s.Prefix = cmp.Or(s.Prefix, other.Prefix)
		if onlyAdds(other) {
			s.Params = slices.Concat(s.Params, other.Params)
		}
	}
	return s, nil
}

func compileSecret(in egress.Secret) (s secret, err error) {
	value := in.Value.Reveal()
	switch {
	case value == "":
		return s, errors.New("its value is empty")
	case len(value) > maxSecret:
		return s, fmt.Errorf("its value is longer than %d bytes", maxSecret)
	case !httpguts.ValidHeaderFieldValue(value) || strings.TrimSpace(value) != value:
		return s, errors.New("its value has a line break, a control character or a space at one end, so no header can carry it")
	case len(in.Hosts) == 0:
		return s, errors.New("it is bound to no host")
	case strings.Contains(in.Prefix, value):
		return s, errors.New("its prefix holds the whole secret, which commands could then read")
	case !validPrefix().MatchString(in.Prefix):
		return s, errors.New(`its prefix may have up to 64 letters, digits, "_", "-" and "."`)
	case slices.ContainsFunc(in.Params, func(name string) bool { return !plainParam().MatchString(name) }):
		return s, errors.New(`a parameter's name must have 1 to 100 letters, digits and characters of "_-.[]$"`)
	}
	s = secret{env: in.Env, value: in.Value, placeholder: newPlaceholder(in.Prefix, len(value)), params: slices.Clone(in.Params)}
	if s.hosts, err = parsePatterns("host", in.Hosts, rules.ParsePattern); err != nil {
		return s, err
	}
	if slices.ContainsFunc(s.hosts, rules.Pattern.Everything) {
		return s, errors.New(`binding it to "*" would send it to any server; name the hosts`)
	}
	for _, h := range in.Headers {
		if !httpguts.ValidHeaderFieldName(h) {
			return s, fmt.Errorf("%q is not a header's name", h)
		}
		s.headers = append(s.headers, http.CanonicalHeaderKey(h))
	}
	return s, nil
}

func isVariable(s string) bool {
	return s != "" && (s[0] < '0' || s[0] > '9') &&
		strings.Trim(s, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_") == ""
}

// newPlaceholder returns the random text that a command sees in place of a secret.
// Where possible it has the secret's length, so that masking an echoed secret gives
// back exactly what the command sent. It uses only characters that URL and JSON
// escaping leave alone.
func newPlaceholder(prefix string, size int) string {
	size = max(size, len(prefix)+minPlaceholder)
	// A client that checks a key's prefix often wants only letters and digits after it.
	text := prefix + placeholderWord
	if prefix == "" {
		text += "_"
	}
	for len(text) < size {
		text += strings.ToLower(rand.Text())
	}
	return text[:size]
}

func (s secret) boundTo(t target) bool {
	return slices.ContainsFunc(s.hosts, func(p rules.Pattern) bool { return p.Covers(t.name, t.port) })
}

// secretsFor returns the secrets that are bound to a request's host and path.
func (a *Attachment) secretsFor(t target, u *url.URL) (list []secret) {
	for _, s := range a.secrets {
		if slices.ContainsFunc(s.hosts, func(p rules.Pattern) bool { return p.Covers(t.name, t.port) && p.HasPath(u) }) {
			list = append(list, s)
		}
	}
	return list
}

// Conceal returns env with placeholders in place of secrets, for a caller who
// also passes a secret's variable through. g may be nil.
func (g *Gateway) Conceal(env []string) []string {
	if g == nil || len(g.secrets) == 0 {
		return env
	}
	env = slices.Clone(env)
	for i, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		for _, s := range g.secrets {
			text := s.value.Reveal()
			if value == text || len(text) >= minDistinct && strings.Contains(value, text) {
				value = strings.ReplaceAll(value, text, s.placeholder)
				env[i] = name + "=" + value
			}
		}
	}
	return env
}

// masks returns what to hide in the responses of a name, on any port.
func (p *policy) masks(name string) (set scrub.Set) {
	for _, s := range p.secrets {
		if slices.ContainsFunc(s.hosts, func(p rules.Pattern) bool { return p.HasName(name) }) {
			set = set.With(s.value.Reveal(), s.placeholder)
			if len(s.params) > 0 {
				// The server gets this form, and may encode it once more.
				set = set.With(scrub.Escape(s.value.Reveal()), s.placeholder)
			}
		}
	}
	return set
}

// insertSecrets replaces placeholders in the headers of a request that goes
// over TLS, and extends masks by the encoded credentials that result.
func insertSecrets(h http.Header, secrets []secret, masks scrub.Set) scrub.Set {
	for name, values := range h {
		for i, v := range values {
			scheme, encoded, _ := strings.Cut(v, " ")
			if name != "Authorization" || !strings.EqualFold(scheme, "Basic") {
				values[i] = replace(v, name, secrets)
				continue
			}
			encoded = strings.TrimSpace(encoded)
			// The secret may be the whole Base64 text, so try the plain replacement
			// first.
			values[i] = replace(v, name, secrets)
			if values[i] != v {
				continue
			}
			pair, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
			// Only the first such header is filled in. A request needs no more, and
			// each one adds a text to search for in the response.
			if filled := replace(string(pair), name, secrets); i == 0 && err == nil && filled != string(pair) {
				filled = base64.StdEncoding.EncodeToString([]byte(filled))
				values[i] = scheme + " " + filled
				masks = masks.WithExact(filled, encoded)
			}
		}
	}
	return masks
}

func replace(text, header string, secrets []secret) string {
	for _, s := range secrets {
		if len(s.headers) == 0 || slices.Contains(s.headers, header) {
			text = strings.ReplaceAll(text, s.placeholder, s.value.Reveal())
		}
	}
	return text
}
