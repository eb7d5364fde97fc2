package truststore

import (
	"bytes"
	"slices"
	"testing"
)

// Cleaning only removes, and says whether it did. A Java store gives back the roots that it was
// extended with, and loses ours alone.
func FuzzFormats(f *testing.F) {
	theirs, ours := []byte("theirs"), []byte(Authority+"1")
	java := JKS([][]byte{theirs, ours})
	f.Add(java[:len(java)-len(jksSum(nil))])
	f.Add(slices.Concat([]byte("# "+Authority+"1\n"), PEM(ours, theirs)))
	f.Add(slices.Concat([]byte("\xa1\x59\xc0\xa5\xe4\x94\xa7\x4a\x87\xb5\xab\x15\x5c\x2b\xf0\x72\x2c\x00\x00\x00"), make([]byte, 8), ours))
	f.Add([]byte("\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01\xa0\x03\x04\x01x"))
	f.Fuzz(func(t *testing.T, data []byte) {
		// A fuzzer could never guess the checksum of a JKS.
		for _, store := range [][]byte{data, slices.Concat(data, jksSum(data))} {
			if clean, changed := Clean(store); len(clean) > len(store) || changed == bytes.Equal(clean, store) {
				t.Errorf("%q became %q, changed: %t", store, clean, changed)
			}
			extended := extendJava(store, [][]byte{ours})
			if extended == nil {
				continue
			}
			roots := javaRoots(store)
			if got := javaRoots(extended); !slices.EqualFunc(got, append(roots, ours), bytes.Equal) {
				t.Errorf("%q was extended to %q", roots, got)
			}
			clean, _ := Clean(extended)
			if got := javaRoots(clean); slices.ContainsFunc(got, isOurs) || !isOurs(store) && !slices.EqualFunc(got, roots, bytes.Equal) {
				t.Errorf("%q was cleaned to %q", roots, got)
			}
		}
	})
}
