package truststore_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/binary"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/layer/rootfs/truststore"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func certificate(t *testing.T, subject pkix.Name) []byte {
	public, key, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{Subject: subject}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	if err != nil {
		t.Fatal(err)
	}
	return der
}

func pair(t *testing.T) (system, ours []byte) {
	return certificate(t, pkix.Name{CommonName: "system"}), certificate(t, pkix.Name{CommonName: truststore.Authority + "X"})
}

func TestDistributions(t *testing.T) {
	system, ours := pair(t)
	bundle, java := strings.TrimSpace(string(truststore.PEM(system))), string(truststore.JKS([][]byte{system}))
	wrapped, _ := asn1.MarshalWithParams(system, "explicit,tag:0")
	kind, _ := asn1.Marshal(asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 22, 1})
	outside := testbox.MakeTree(t, map[string]string{"bundle": bundle}) + "/bundle"
	const local = " /usr/local/share/ca-certificates/sandbox-egress-0.crt"
	for name, c := range map[string]struct {
		tree map[string]string
		want string
	}{
		"none": {map[string]string{}, "/etc/ssl/certs/HASH.0 /etc/ssl/certs/ca-certificates.crt" + local},
		"Debian": {map[string]string{
			"etc/ssl/certs/ca-certificates.crt": bundle, "etc/ssl/certs/java/cacerts": java, "usr/lib/ssl/cert.pem": "->/etc/ssl/certs/ca-certificates.crt",
			"usr/lib/jvm/17/lib/security/cacerts": "->/etc/ssl/certs/java/cacerts", "opt/java/openjdk/lib/security/cacerts": "0" + string(kind) + string(wrapped),
		}, "/etc/ssl/certs/HASH.0 /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/java/cacerts /opt/java/openjdk/lib/security/cacerts" + local},
		"Alpine": {
			map[string]string{"etc/ssl/certs/ca-certificates.crt": bundle, "etc/ssl/cert.pem": "->certs/ca-certificates.crt"},
			"/etc/ssl/certs/HASH.0 /etc/ssl/certs/ca-certificates.crt" + local,
		},
		"Red Hat": {map[string]string{
			"etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem": bundle, "etc/ssl/certs": "->../pki/tls/certs", "etc/pki/ca-trust/source/anchors/": "",
			"etc/pki/tls/certs/ca-bundle.crt": "->/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
		}, "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem /etc/pki/ca-trust/source/anchors/sandbox-egress-0.crt /etc/pki/tls/certs/HASH.0"},
		"SUSE": {map[string]string{
			"var/lib/ca-certificates/ca-bundle.pem": bundle, "var/lib/ca-certificates/pem/": "", "etc/pki/trust/anchors/": "",
			"etc/ssl/certs": "->../../var/lib/ca-certificates/pem", "etc/ssl/ca-bundle.pem": "->../../var/lib/ca-certificates/ca-bundle.pem",
		}, "/etc/pki/trust/anchors/sandbox-egress-0.crt /var/lib/ca-certificates/ca-bundle.pem /var/lib/ca-certificates/pem/HASH.0"},
		"Arch": {map[string]string{
			"etc/ca-certificates/extracted/tls-ca-bundle.pem": bundle, "etc/ca-certificates/trust-source/anchors/": "",
			"etc/ssl/certs/ca-certificates.crt": "->../../ca-certificates/extracted/tls-ca-bundle.pem",
		}, "/etc/ca-certificates/extracted/tls-ca-bundle.pem /etc/ca-certificates/trust-source/anchors/sandbox-egress-0.crt /etc/ssl/certs/HASH.0"},
		"symlinks that lead out, or nowhere": {map[string]string{"etc/ssl/cert.pem": "->" + outside, "etc/ssl/certs": "->certs", "usr": "a file"}, ""},
	} {
		var got []string
		stack := truststore.Stack{testbox.MakeTree(t, c.tree)}
		if inBundle, inJava := truststore.Trusted(stack); name == "Debian" && !slices.EqualFunc(append(inBundle, inJava...), [][]byte{system, system, system}, bytes.Equal) {
			t.Errorf("trusted: %x and %x", inBundle, inJava)
		}
		for _, f := range truststore.Find(stack, [][]byte{ours}, true) {
			if f.Mode.IsDir() {
				continue
			}
			got = append(got, regexp.MustCompile(`[0-9a-f]{8}\.`).ReplaceAllString(f.Path, "HASH."))
			has := func(der []byte) bool {
				return bytes.Contains(f.Content, der) || slices.ContainsFunc(truststore.Certificates(f.Content), func(c []byte) bool { return bytes.Equal(c, der) })
			}
			if !has(ours) || has(system) == f.New {
				t.Errorf("%s: %s holds %q", name, f.Path, f.Content)
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestAPrivateStoreIsNotRead(t *testing.T) {
	_, ours := pair(t)
	root := testbox.MakeTree(t, map[string]string{"etc/ssl/cert.pem": "private"})
	find := func() int { return len(truststore.Find(truststore.Stack{root}, [][]byte{ours}, false)) }
	if open, err := find(), os.Chmod(root+"/etc/ssl/cert.pem", 0o600); open == 0 || err != nil || find() != 0 {
		t.Errorf("found %d files, and then %d; %v", open, find(), err)
	}
}

func TestHashIsOpenSSLs(t *testing.T) {
	openssl, root := testenv.Program(t, "openssl"), testbox.MakeTree(t, map[string]string{"etc/ssl/certs/": ""})
	der := certificate(t, pkix.Name{CommonName: " Ünï  CODE ", Organization: []string{"b", "Longer A"}, Country: []string{"DE"}})
	cmd := exec.Command(openssl, "x509", "-noout", "-hash")
	cmd.Stdin = bytes.NewReader(truststore.PEM(der))
	hash, err := cmd.Output()
	files := truststore.Find(truststore.Stack{root}, [][]byte{der, der}, false)
	if want := "/etc/ssl/certs/" + strings.TrimSpace(string(hash)) + ".1"; err != nil || files[len(files)-1].Path != want {
		t.Errorf("want %s, got %s; %v", want, files[len(files)-1].Path, err)
	}
}

func TestClean(t *testing.T) {
	system, ours := pair(t)
	for name, encode := range map[string]func(...[]byte) []byte{
		"PEM": func(certs ...[]byte) []byte { return append([]byte("# a comment\n"), truststore.PEM(certs...)...) },
		"JKS": func(certs ...[]byte) []byte { return truststore.JKS(certs) },
		"EFI": func(certs ...[]byte) (b []byte) {
			for _, der := range certs {
				b = append(b, "\xa1\x59\xc0\xa5\xe4\x94\xa7\x4a\x87\xb5\xab\x15\x5c\x2b\xf0\x72"...)
				b = slices.Concat(binary.LittleEndian.AppendUint32(b, uint32(44+len(der))), make([]byte, 24), der)
			}
			return b
		},
	} {
		both := encode(system, ours)
		if got, changed := truststore.Clean(both); !changed || !bytes.Equal(got, encode(system)) {
			t.Errorf("%s: got %q", name, got)
		}
		for size := range len(encode(system)) + 1 {
			if got, changed := truststore.Clean(encode(system)[:size]); changed || len(got) != size {
				t.Fatalf("%s: another store's first %d bytes were changed", name, size)
			}
		}
	}
}
