package truststore

import (
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// MaxStore is the size of the largest store that is read. A system's is about 200 KiB.
const MaxStore = 4 << 20

// ownName starts the names of the files and aliases that this package adds.
const ownName = "sandbox-egress"

// SUSEDir is where SUSE keeps its stores. Those of other systems lie in /etc or /usr.
const SUSEDir = "/var/lib/ca-certificates"

// Where the distributions keep each kind of store. Many of these are symlinks to others.
var (
	bundles = []string{
		"/etc/ssl/certs/ca-certificates.crt", // Debian, Alpine, Arch
		"/etc/ssl/cert.pem", "/usr/lib/ssl/cert.pem", "/etc/ssl/certs/ca-bundle.crt",
		"/etc/pki/tls/certs/ca-bundle.crt", "/etc/pki/tls/cert.pem", // Red Hat
		"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/pki/ca-trust/extracted/openssl/ca-bundle.trust.crt",
		"/etc/ssl/ca-bundle.pem", SUSEDir + "/ca-bundle.pem",
		"/etc/ca-certificates/extracted/tls-ca-bundle.pem", "/etc/ca-certificates/extracted/ca-bundle.trust.crt", // Arch
	}
	hashedDirs = []string{"/etc/ssl/certs", "/etc/pki/tls/certs", SUSEDir + "/openssl"}
	// p11-kit reads these, and through it so does GnuTLS on Red Hat, SUSE and Arch.
	anchorDirs = []string{"/etc/pki/ca-trust/source/anchors", "/etc/pki/trust/anchors", "/etc/ca-certificates/trust-source/anchors"}
	javaStores = []string{
		"/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts", "/etc/pki/ca-trust/extracted/java/cacerts", SUSEDir + "/java-cacerts",
	}
	// jdkDirs hold JDKs, which may each have a store of their own.
	jdkDirs   = []string{"/usr/lib/jvm", "/usr/lib64/jvm", "/usr/java", "/opt/java", "/usr/local"}
	jdkStores = []string{"lib/security/cacerts", "jre/lib/security/cacerts"}
	// generatedDirs hold whatever a system's tools make of its anchors.
	generatedDirs = []string{"/etc/ssl", "/etc/pki", "/etc/ca-certificates", SUSEDir}
)

// localAnchors is read only when Debian or Alpine builds its stores again.
const localAnchors = "/usr/local/share/ca-certificates"

// MayHold reports whether a file at an absolute path may have got a root from Find, directly
// or through the system's tools.
func MayHold(name string) bool {
	return path.Base(name) == "cacerts" || pathname.Within(name, localAnchors) ||
		slices.ContainsFunc(generatedDirs, func(dir string) bool { return pathname.Within(name, dir) })
}

// IsOwnLink reports whether a symlink for which MayHold is true leads to a file that is named
// after one of Find's, or after a gateway's authority.
func IsOwnLink(target string) bool {
	return strings.HasPrefix(strings.ReplaceAll(path.Base(target), "_", "-"), ownName+"-")
}
