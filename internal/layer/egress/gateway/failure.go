package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/sandbox/sandbox/internal/spec"
)

// This file tells why a connection that the policy allows has failed. The command sees only
// a 502 or a reset, where outside it would have had the cause from its own system calls.

// failed reports an error that is not a refusal, and returns its cause in words. err must
// contain no secret.
func (a *Attachment) failed(from Source, t target, err error) (cause string) {
	cause = causeOf(err)
	if a.ctx.Err() != nil || errors.Is(err, context.Canceled) || a.rules().revocation(t) != nil {
		return cause // nobody is waiting any more
	}
	a.g.log.LogAttrs(a.ctx, slog.LevelWarn, "egress failed",
		slog.String("host", t.name), slog.Int("port", int(t.port)), slog.String("error", err.Error()))
	d := spec.Denial{Kind: spec.DeniedHost, Name: t.String(), Count: 1, Detail: "it is allowed, but " + cause}
	if t == (target{}) {
		d.Kind, d.Name, d.Detail = spec.DeniedLimit, "egress", cause
	}
	a.deny(d, from)
	return cause
}

// worded is an error that is already a cause in words.
type worded string

func (w worded) Error() string { return string(w) }

// causeOf words an error, with its cure if there is one. It leaves out what differs between
// attempts, such as a local port, so that repeats make one denial.
func causeOf(err error) string {
	peer := "the server"
	if e, ok := errors.AsType[proxyError](err); ok {
		peer, err = "the proxy "+e.host, e.error
	}
	if e, ok := errors.AsType[worded](err); ok {
		return string(e)
	}
	if e, ok := errors.AsType[x509.UnknownAuthorityError](err); ok && e.Cert != nil {
		return fmt.Sprintf("the certificate of %s is signed by an unknown authority, %s; if you trust that one, give its PEM file to %s",
			peer, printable(e.Cert.Issuer.String()), spec.EgressUpstreamCA)
	}
	if e, ok := errors.AsType[x509.CertificateInvalidError](err); ok && e.Reason == x509.Expired {
		return "the certificate of " + peer + " has expired, or is not valid yet"
	}
	if e, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "the certificate of " + peer + " is not valid: " + printable(e.Err.Error())
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return peer + " does not speak TLS on this port"
	}
	if e, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Sprintf("the name of %s does not resolve outside the sandbox: %s; %s can give it an address", peer, printable(e.Err), spec.EgressHosts)
	}
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		return peer + " did not answer in time"
	}
	if alert := alertIn(err); alert != nil {
		return fmt.Sprintf("%s ended TLS (%v); a client's certificate cannot pass to a host that has a secret or a rule on requests", peer, alert.Err)
	}
	if e, ok := errors.AsType[*net.OpError](err); ok {
		err = e.Err
	}
	return "the connection to " + peer + " failed: " + printable(err.Error())
}

// alertIn returns the TLS alert from the peer that err holds, or nil. crypto/tls has no
// exported type for one, and marks it by the operation.
func alertIn(err error) *net.OpError {
	if e, ok := errors.AsType[*net.OpError](err); ok && e.Op == "remote error" {
		return e
	}
	return nil
}

const errDistrusted worded = "the client broke off TLS with the gateway, which decrypts this host's requests; " +
	"a client with roots of its own has to trust the file in $SSL_CERT_FILE, and must pin no certificate"

// handshake completes the TLS that the gateway terminates, or closes c and returns false.
func (a *Attachment) handshake(c *client, conn *tls.Conn) bool {
	done := make(chan struct{})
	a.mu.Lock()
	a.handshakes[c] = done
	a.mu.Unlock()
	_ = c.SetDeadline(time.Now().Add(headerTimeout))
	err := conn.Handshake()
	_ = c.SetDeadline(time.Time{})
	if err != nil {
		a.failed(c.source(), c.target, fmt.Errorf("%w: %w", errDistrusted, err))
		c.Close()
	}
	a.mu.Lock()
	delete(a.handshakes, c)
	a.mu.Unlock()
	close(done)
	return err == nil
}

// awaitHandshakes waits for the handshakes that their clients have left. Such a client may
// exit before the gateway has read its alert.
func (a *Attachment) awaitHandshakes() {
	a.mu.Lock()
	pending := maps.Clone(a.handshakes)
	a.mu.Unlock()
	for _, c := range slices.Collect(maps.Keys(pending)) {
		if !isEstablished(c.tcp) {
			select {
			case <-pending[c]:
			case <-time.After(refusalWait):
				return
			}
		}
	}
}
