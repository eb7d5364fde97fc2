package proto

import (
	"crypto/sha256"
	"fmt"
)

// Digest identifies a setup that has no Files. Later versions of this package give
// the same digest, because a field that they add is not encoded while it is unset.
func Digest(setup *Setup) (string, error) {
	enc, _ := codec()
	data, err := enc.Marshal(setup)
	return fmt.Sprintf("%x", sha256.Sum256(data)), err
}
