// Package trust makes the certificates with which the gateway intercepts TLS, and
// the files through which programs in a sandbox trust them.
//
// A gateway that has to read HTTPS requests creates a [CA] (ca.go), which signs a
// certificate for each host name on demand. Its key never leaves memory, and the
// host's own trust store is not changed.
//
// Programs do not agree on where to find trusted roots. So [Files] (files.go)
// writes them in several formats, and [Env] sets the variable that each common
// client reads. Package truststore serves the clients that read none.
package trust

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"sync"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/truststore"
)

const (
	day       = 24 * time.Hour
	maxLeaves = 256
)

// CA is a certificate authority whose key exists only in this process.
type CA struct {
	cert         *x509.Certificate
	key, leafKey *ecdsa.PrivateKey

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

// NewCA makes a CA with a fresh key.
func NewCA() (*CA, error) {
	ca := &CA{leaves: map[string]*tls.Certificate{}}
	var err error
	if ca.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	if ca.leafKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		// Unique, since clients look roots up by name and sandboxes may nest.
		Subject:               pkix.Name{CommonName: truststore.Authority + rand.Text()[:10]},
		NotBefore:             time.Now().Add(-day),
		NotAfter:              time.Now().Add(3650 * day),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	ca.cert, err = ca.sign(template, template, ca.key)
	return ca, err
}

func (ca *CA) sign(template, parent *x509.Certificate, key *ecdsa.PrivateKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), ca.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// DER returns the CA's certificate.
func (ca *CA) DER() []byte { return ca.cert.Raw }

// Leaf returns a server certificate for name.
func (ca *CA) Leaf(name string) (*tls.Certificate, error) {
	ca.mu.Lock()
	defer ca.mu.Unlock()
	if leaf := ca.leaves[name]; leaf != nil && time.Until(leaf.Leaf.NotAfter) > day {
		return leaf, nil
	}
	cert, err := ca.sign(&x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"sandbox egress"}},
		DNSNames:              []string{name},
		NotBefore:             time.Now().Add(-day),
		NotAfter:              time.Now().Add(30 * day),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}, ca.cert, ca.leafKey)
	if err != nil {
		return nil, err
	}
	// Bound the cache, since under a wildcard rule the command can choose any
	// number of names.
	if len(ca.leaves) >= maxLeaves {
		clear(ca.leaves)
	}
	leaf := &tls.Certificate{Certificate: [][]byte{cert.Raw}, PrivateKey: ca.leafKey, Leaf: cert}
	ca.leaves[name] = leaf
	return leaf, nil
}
