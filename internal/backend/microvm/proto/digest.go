package proto

import (
	"crypto/sha256"
	"fmt"

	"github.com/fxamacker/cbor/v2"
)

// Digest identifies a setup. Later versions of this package give the same digest,
// because a field that they add is not encoded while it is unset.
func Digest(setup *Setup) (string, error) {
	enc, err := cbor.EncOptions{String: cbor.StringToByteString, Sort: cbor.SortCanonical, NilContainers: cbor.NilContainerAsEmpty}.EncMode()
	if err != nil {
		return "", err
	}
	data, err := enc.Marshal(setup)
	return fmt.Sprintf("%x", sha256.Sum256(data)), err
}
