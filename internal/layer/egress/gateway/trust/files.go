package trust

import (
	"crypto/sha1"
	"encoding/binary"
	"encoding/pem"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// The names of the files that Files returns.
const (
	BundleFile = "ca-bundle.pem"
	ExtraFile  = "ca-extra.pem"
	JavaFile   = "cacerts.jks"
)

// Env points common clients at the files, which are in dir.
func Env(dir string) []string {
	var env []string
	for _, name := range []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO",
		"CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "DENO_CERT",
		"npm_config_cafile", // a cafile in an npmrc would hide NODE_EXTRA_CA_CERTS
	} {
		env = append(env, name+"="+path.Join(dir, BundleFile))
	}
	store := "-Djavax.net.ssl.trustStore=" + path.Join(dir, JavaFile)
	if strings.ContainsAny(store, " \t\n'\"") {
		store = `"` + strings.ReplaceAll(store, `"`, `"'"'"`) + `"`
	}
	// Node has its own roots and parses this file at every start, so it gets only
	// the extra ones.
	return append(env, "NODE_EXTRA_CA_CERTS="+path.Join(dir, ExtraFile), "JAVA_TOOL_OPTIONS="+store)
}

// Files returns, by name, trust stores for the PEM roots in system and the DER
// certificates in extra.
func Files(system []byte, extra [][]byte) map[string][]byte {
	// Only certificates are copied: a PEM file may hold a key as well.
	all := slices.Concat(Certificates(system), extra)
	return map[string][]byte{BundleFile: encode(all), ExtraFile: encode(extra), JavaFile: javaStore(all)}
}

// Certificates returns the DER of each certificate in a PEM file.
func Certificates(text []byte) (list [][]byte) {
	for {
		var block *pem.Block
		block, text = pem.Decode(text)
		if block == nil {
			return list
		}
		if block.Type == "CERTIFICATE" {
			list = append(list, block.Bytes)
		}
	}
}

func encode(certs [][]byte) (text []byte) {
	for _, der := range certs {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return text
}

// HostRoots returns the roots that this machine trusts, in PEM, or nil.
func HostRoots() []byte {
	for _, name := range []string{
		os.Getenv("SSL_CERT_FILE"),
		"/etc/ssl/certs/ca-certificates.crt",
		"/etc/pki/tls/certs/ca-bundle.crt",
		"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
		"/etc/ssl/ca-bundle.pem",
		"/etc/ssl/cert.pem",
	} {
		if text, err := os.ReadFile(name); err == nil {
			return text
		}
	}
	return nil
}

// javaStore returns a key store in Java's JKS format. Every JDK can read one
// without a password, and unlike with PKCS #12 libraries, writing one does not
// require parsing the certificates.
func javaStore(certs [][]byte) []byte {
	const magic, version, trustedCertificate = 0xfeedfeed, 2, 2
	be := binary.BigEndian
	text := func(b []byte, s string) []byte { return append(be.AppendUint16(b, uint16(len(s))), s...) }
	b := be.AppendUint32(be.AppendUint32(be.AppendUint32(nil, magic), version), uint32(len(certs)))
	for i, der := range certs {
		b = text(be.AppendUint32(b, trustedCertificate), "root-"+strconv.Itoa(i))
		b = text(be.AppendUint64(b, 0), "X.509") // no creation time
		b = append(be.AppendUint32(b, uint32(len(der))), der...)
	}
	// The format's checksum, under the customary password in UTF-16.
	sum := sha1.New()
	for _, c := range []byte("changeit") {
		sum.Write([]byte{0, c})
	}
	sum.Write([]byte("Mighty Aphrodite"))
	sum.Write(b)
	return sum.Sum(b)
}
