// Package truststore adds root certificates to a system's trust stores as a sandbox sees
// them, for clients that read no variable. It also takes a gateway's authority out of them
// again, so that no saved image or checkpoint trusts it.
//
// [Find] works out which files to show in place of the system's, and changes none.
// formats.go reads and writes the stores, and hash.go names a certificate as OpenSSL does.
package truststore

import (
	"bytes"
	"crypto/sha1"
	"encoding/asn1"
	"encoding/binary"
	"encoding/pem"
	"regexp"
	"slices"
	"strconv"
)

// Authority starts the common name of every gateway's certificate authority.
const Authority = "sandbox egress "

func isOurs(der []byte) bool { return bytes.Contains(der, []byte(Authority)) }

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

// PEM encodes certificates.
func PEM(certs ...[]byte) (text []byte) {
	for _, der := range certs {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return text
}

func extendPEM(text []byte, roots [][]byte) []byte {
	if len(text) > 0 && text[len(text)-1] != '\n' {
		text = append(text, '\n')
	}
	return append(text, PEM(roots...)...)
}

// pemBlock also takes the comment that p11-kit writes above one of ours.
var pemBlock = regexp.MustCompile(`(# ` + Authority + `.*\n)?-----BEGIN [A-Z ]*CERTIFICATE-----[\w\s+/=]*-----END [A-Z ]*CERTIFICATE-----\r?\n?`)

// Clean returns a trust store without the certificate of any gateway's authority. It knows
// PEM, JKS, and the EFI signature lists that Red Hat's tools write.
func Clean(store []byte) (clean []byte, changed bool) {
	if entries, ok := parseJKS(store); ok {
		if !isOurs(store) {
			return store, false
		}
		return encodeJKS(slices.DeleteFunc(entries, isOurs)), true
	}
	if lists, ok := parseEFI(store); ok {
		clean = slices.Concat(slices.DeleteFunc(lists, isOurs)...)
		return clean, len(clean) != len(store)
	}
	clean = pemBlock.ReplaceAllFunc(store, func(text []byte) []byte {
		if block, _ := pem.Decode(text); block != nil && isOurs(block.Bytes) {
			return nil
		}
		return text
	})
	return clean, len(clean) != len(store)
}

// parseEFI splits a file into lists of the type EFI_CERT_X509_GUID.
func parseEFI(b []byte) (lists [][]byte, ok bool) {
	const guid, header = "\xa1\x59\xc0\xa5\xe4\x94\xa7\x4a\x87\xb5\xab\x15\x5c\x2b\xf0\x72", 28
	for len(b) >= header && bytes.HasPrefix(b, []byte(guid)) {
		size := uint64(binary.LittleEndian.Uint32(b[len(guid):]))
		if size < header || size > uint64(len(b)) {
			return nil, false
		}
		lists, b = append(lists, b[:size]), b[size:]
	}
	return lists, len(b) == 0
}

const jksHeader, jksTrusted = "\xfe\xed\xfe\xed\x00\x00\x00\x02", 2 // the magic and version; an entry's tag

// JKS returns a key store in Java's JKS format. Every JDK can read one without a password,
// and unlike with PKCS #12 libraries, writing one does not require parsing the certificates.
func JKS(certs [][]byte) []byte { return encodeJKS(jksEntries("root-", certs)) }

func jksEntries(alias string, certs [][]byte) (entries [][]byte) {
	be := binary.BigEndian
	text := func(b []byte, s string) []byte { return append(be.AppendUint16(b, uint16(len(s))), s...) }
	for i, der := range certs {
		b := text(be.AppendUint32(nil, jksTrusted), alias+strconv.Itoa(i))
		b = text(be.AppendUint64(b, 0), "X.509") // no creation time
		entries = append(entries, append(be.AppendUint32(b, uint32(len(der))), der...))
	}
	return entries
}

func encodeJKS(entries [][]byte) []byte {
	b := append(binary.BigEndian.AppendUint32([]byte(jksHeader), uint32(len(entries))), slices.Concat(entries...)...)
	return append(b, jksSum(b)...)
}

// jksSum is the format's checksum, under the customary password in UTF-16.
func jksSum(b []byte) []byte {
	sum := sha1.New()
	for _, c := range []byte("changeit") {
		sum.Write([]byte{0, c})
	}
	sum.Write([]byte("Mighty Aphrodite"))
	sum.Write(b)
	return sum.Sum(nil)
}

// parseJKS splits a store that has only certificates, and the customary password.
func parseJKS(store []byte) (entries [][]byte, ok bool) {
	const start = len(jksHeader) + 4
	end := len(store) - sha1.Size
	if end < start || !bytes.HasPrefix(store, []byte(jksHeader)) || !bytes.Equal(jksSum(store[:end]), store[end:]) {
		return nil, false
	}
	for b := store[start:end]; len(b) > 0; {
		// The tag and the alias, the time and the type, and the certificate.
		size := 0
		for _, field := range []struct{ fixed, length int }{{4, 2}, {8, 2}, {1, 3}} {
			at := size + field.fixed
			if at+field.length > len(b) {
				return nil, false
			}
			n := 0
			for _, c := range b[at : at+field.length] {
				n = n<<8 | int(c)
			}
			size = at + field.length + n
		}
		if size > len(b) || binary.BigEndian.Uint32(b) != jksTrusted {
			return nil, false
		}
		entries, b = append(entries, b[:size]), b[size:]
	}
	return entries, true
}

// extendJava returns a JDK's cacerts with more roots, or nil if it cannot read the store.
func extendJava(store []byte, roots [][]byte) []byte {
	entries, ok := parseJKS(store)
	if !ok {
		if entries = jksEntries("root-", plainPKCS12(store)); len(entries) == 0 {
			return nil
		}
	}
	return encodeJKS(append(entries, jksEntries(ownName+"-", roots)...))
}

// javaRoots returns the certificates in a JDK's cacerts.
func javaRoots(store []byte) (certs [][]byte) {
	entries, ok := parseJKS(store)
	if !ok {
		return plainPKCS12(store)
	}
	for _, b := range entries {
		// parseJKS has checked these lengths.
		b = b[4+2+int(binary.BigEndian.Uint16(b[4:])):]
		certs = append(certs, b[8+2+int(binary.BigEndian.Uint16(b[8:]))+4:])
	}
	return certs
}

// plainPKCS12 returns the unencrypted certificates of a PKCS #12 file, which is how a JDK has
// shipped its roots since version 18. Each follows the object identifier of its kind.
func plainPKCS12(b []byte) (certs [][]byte) {
	const x509Certificate = "\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01"
	_, b, _ = bytes.Cut(b, []byte(x509Certificate))
	for rest := range bytes.SplitSeq(b, []byte(x509Certificate)) {
		var der []byte
		if _, err := asn1.UnmarshalWithParams(rest, &der, "explicit,tag:0"); err == nil {
			certs = append(certs, der)
		}
	}
	return certs
}
