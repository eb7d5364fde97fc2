package dockerfile

import "github.com/sandbox/sandbox/internal/sys/ids"

// imageIDs returns the map that covers whatever a step may leave in a mount.
func imageIDs() ids.Map { return ids.For(0, 0, true) }
