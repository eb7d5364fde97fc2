package policy

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/egress"
)

// maxCertificates is the largest PEM file to read, in bytes. A system's whole list
// of root certificates is far smaller.
const maxCertificates = 16 << 20

func (n Network) option() (sandbox.Option, error) {
	if len(n.Allow)+len(n.Presets)+len(n.Deny)+len(n.AllowAddrs)+len(n.HostPorts)+len(n.Resolve)+
		len(n.UpstreamCA)+len(n.Proxy)+len(n.Requests)+len(n.Secrets) == 0 {
		return nil, nil
	}
	e := egress.Policy{
		Allow: slices.Clone(n.Allow), Deny: n.Deny, AllowAddrs: n.AllowAddrs,
		HostPorts: n.HostPorts, Hosts: n.Resolve, Proxy: n.Proxy,
	}
	for _, name := range n.Presets {
		hosts, err := egress.Preset(name)
		if err != nil {
			return nil, err
		}
		e.Allow = append(e.Allow, hosts...)
	}
	for _, r := range n.Requests {
		e.Requests = append(e.Requests, egress.RequestRule(r))
	}
	for _, path := range n.UpstreamCA {
		pem, err := readCertificates(path)
		if err != nil {
			return nil, fmt.Errorf("upstream CA: %w", err)
		}
		e.UpstreamCA = append(append(e.UpstreamCA, pem...), '\n')
	}
	for _, s := range n.Secrets {
		value, err := s.value()
		if err != nil {
			return nil, err
		}
		e.Secrets = append(e.Secrets, egress.Secret{Env: s.Env, Value: value, Hosts: s.Hosts, Headers: s.Headers, Params: s.Params, Prefix: s.Prefix})
		for _, host := range s.Hosts {
			e.Allow = allowForSecret(e.Allow, host)
		}
	}
	return sandbox.WithEgressPolicy(e), nil
}

// allowForSecret adds a secret's host to the allow list. A host without a port gets
// only 443, because secrets are sent only over HTTPS. If the list already names that
// host, its ports are left as they are.
func allowForSecret(allow []string, host string) []string {
	if strings.Contains(host, ":") {
		return append(allow, host)
	}
	if slices.ContainsFunc(allow, func(rule string) bool {
		name, _, _ := strings.Cut(strings.TrimPrefix(rule, "https://"), ":")
		return strings.EqualFold(name, host)
	}) {
		return allow
	}
	return append(allow, host+":443")
}

func (s Secret) value() (egress.Value, error) {
	if len(s.Hosts) == 0 && (len(s.Params) > 0 || s.Prefix != "") {
		return egress.Value{}, nil // it adds to another entry for its variable
	}
	if value := os.Getenv(s.Env); value != "" {
		return egress.NewValue(value), nil
	}
	// If Env does not look like a variable's name, it may be the secret itself, pasted
	// by mistake. Do not print it.
	if s.Env == "" || strings.Trim(s.Env, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") != "" {
		return egress.Value{}, errors.New("a secret names no variable that is set; give the variable's name, never its value")
	}
	return egress.Value{}, fmt.Errorf("secret %s: the variable is empty or not set", s.Env)
}

func readCertificates(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	pem, err := io.ReadAll(io.LimitReader(f, maxCertificates+1))
	switch {
	case err != nil:
		return nil, err
	case len(pem) > maxCertificates:
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", path, maxCertificates>>20)
	}
	pem = toUTF8(pem)
	if !strings.Contains(string(pem), "-----BEGIN CERTIFICATE-----") {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return pem, nil
}
