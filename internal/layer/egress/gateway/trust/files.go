package trust

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/truststore"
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

// Own is what a sandbox's own stores trust, in DER. The variables hide those stores, so the
// files have to hold these roots too.
type Own struct{ System, Java [][]byte }

// Files returns, by name, trust stores for the PEM roots in system, for own, and for the DER
// certificates in extra.
func Files(system []byte, own Own, extra [][]byte) map[string][]byte {
	// Only certificates are copied: a PEM file may hold a key as well.
	all := distinct(truststore.Certificates(system), own.System, extra)
	return map[string][]byte{
		BundleFile: truststore.PEM(all...), ExtraFile: truststore.PEM(extra...), JavaFile: truststore.JKS(distinct(all, own.Java)),
	}
}

func distinct(lists ...[][]byte) [][]byte {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Concat(lists...), func(der []byte) bool {
		repeated := seen[string(der)]
		seen[string(der)] = true
		return repeated
	})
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
