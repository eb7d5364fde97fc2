// Package pager supplies a restored guest's memory from a snapshot file, on demand.
//
// Firecracker, the virtual machine monitor (VMM), registers the guest's memory with
// a userfaultfd (userfaultfd(2)), and sends that descriptor and a map of the memory
// over a Unix socket. When the guest touches a missing page, the kernel suspends it
// and reports a fault on the descriptor. [Pager.Serve] then copies the page in,
// which wakes the guest. Between faults it can copy the pages that an earlier start
// needed.
//
// Start reading at step, in serve_linux.go. uffd_linux.go has the kernel's interface.
//
// The VMM keeps its own copy of the descriptor, so once nobody serves it, the next
// fault hangs for ever. Whoever runs Serve must kill the VMM when it returns.
package pager

import (
	"encoding/json"
	"errors"
	"fmt"
)

// ChunkSize is how much is copied for one fault. A fault costs far more than
// the copy, and a guest's neighbouring pages tend to be used together.
const ChunkSize = 64 << 10

// maxRegions is above what any machine has: x86 splits memory in up to three.
const maxRegions = 16

// region is a part of the guest's memory, as the VMM announces it.
type region struct {
	Base     uint64 `json:"base_host_virt_addr"`
	Size     uint64 `json:"size"`
	Offset   uint64 `json:"offset"`    // in the memory file
	PageSize uint64 `json:"page_size"` // in bytes
}

func parseRegions(message []byte, fileSize, pageSize uint64) ([]region, error) {
	var regions []region
	if err := json.Unmarshal(message, &regions); err != nil {
		return nil, fmt.Errorf("the VMM's memory map is unreadable: %w", err)
	}
	if len(regions) == 0 || len(regions) > maxRegions {
		return nil, fmt.Errorf("the VMM's memory map has %d regions", len(regions))
	}
	for _, r := range regions {
		switch {
		case r.PageSize != pageSize:
			return nil, fmt.Errorf("the VMM uses pages of %d bytes, and the pager serves those of %d", r.PageSize, pageSize)
		case r.Size == 0 || (r.Base|r.Size|r.Offset)%pageSize != 0 || r.Base+r.Size < r.Base:
			return nil, errors.New("the VMM's memory map is not in whole pages")
		case r.Offset > fileSize || r.Size > fileSize-r.Offset:
			return nil, errors.New("the snapshot's memory file is shorter than the guest's memory")
		}
	}
	return regions, nil
}

// bitmap has a fixed size, so that a guest cannot make it grow.
type bitmap []uint64

func newBitmap(bits uint64) bitmap { return make(bitmap, (bits+63)/64) }

func (b bitmap) has(i uint64) bool { return b[i/64]&(1<<(i%64)) != 0 }
func (b bitmap) set(i uint64)      { b[i/64] |= 1 << (i % 64) }
func (b bitmap) clear(i uint64)    { b[i/64] &^= 1 << (i % 64) }
