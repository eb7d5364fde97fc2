package truststore

import (
	"crypto/sha1"
	"crypto/x509"
	"encoding/asn1"
	"encoding/binary"
	"fmt"
	"strings"
)

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value string `asn1:"utf8"`
}

// encoding/asn1 takes a type whose name ends in SET for one.
type attributeSET []attribute

// subjectHash returns the name under which OpenSSL looks a certificate up in a directory,
// as `openssl x509 -hash` prints it. That is a hash of the subject in a canonical form.
func subjectHash(der []byte) (string, error) {
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return "", err
	}
	var subject []attributeSET
	if _, err := asn1.Unmarshal(cert.RawSubject, &subject); err != nil {
		return "", err
	}
	sum := sha1.New()
	for _, set := range subject {
		for i := range set {
			set[i].Value = canonical(set[i].Value)
		}
		encoded, err := asn1.Marshal(set)
		if err != nil {
			return "", err
		}
		sum.Write(encoded)
	}
	return fmt.Sprintf("%08x", binary.LittleEndian.Uint32(sum.Sum(nil))), nil
}

// canonical folds case and spaces, both only in ASCII.
func canonical(s string) string {
	words := strings.FieldsFunc(s, func(c rune) bool { return strings.ContainsRune(" \t\n\v\f\r", c) })
	return strings.Map(func(c rune) rune {
		if 'A' <= c && c <= 'Z' {
			return c + 'a' - 'A'
		}
		return c
	}, strings.Join(words, " "))
}
