package sockets

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// firstPrune is how many sockets are remembered before the closed ones are looked for.
const firstPrune = 4096

// own is the set of a sandbox's sockets that others may connect or send to.
type own struct {
	diag diag

	mu      sync.Mutex
	cookies map[uint64]*ownSocket
	pruneAt int
}

type ownSocket struct {
	inode  uint64 // set only if the broker holds sockets
	missed bool   // the last pruning did not find it
}

// add records a socket.
func (o *own) add(s socket) error {
	cookie, err := unix.GetsockoptUint64(s.fd, unix.SOL_SOCKET, unix.SO_COOKIE)
	if err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.cookies == nil {
		o.cookies, o.pruneAt = map[uint64]*ownSocket{}, firstPrune
	}
	if len(o.cookies) >= o.pruneAt {
		o.prune()
	}
	o.cookies[cookie] = &ownSocket{inode: s.inode}
	return nil
}

func (o *own) has(cookie uint64) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.cookies[cookie] != nil
}

func (o *own) hasInode(inode uint64) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, s := range o.cookies {
		if s.inode == inode {
			return true
		}
	}
	return false
}

// prune forgets the sockets that have been closed. A dump can miss a socket while others
// come and go, or one that is about to listen, so it takes two misses in a row.
func (o *own) prune() {
	defer func() { o.pruneAt = len(o.cookies) + firstPrune }()
	live := map[uint64]bool{}
	for _, query := range [][]byte{
		unixQuery(anyState),
		inetQuery(unix.AF_INET, unix.IPPROTO_TCP, listening), inetQuery(unix.AF_INET6, unix.IPPROTO_TCP, listening),
		inetQuery(unix.AF_INET, unix.IPPROTO_UDP, anyState), inetQuery(unix.AF_INET6, unix.IPPROTO_UDP, anyState),
	} {
		list, err := o.diag.dump(query)
		if err != nil && !errors.Is(err, unix.ENOENT) { // ENOENT is for a protocol that the kernel lacks
			return
		}
		for _, f := range list {
			live[f.cookie] = true
		}
	}
	for cookie, s := range o.cookies {
		if s.missed && !live[cookie] {
			delete(o.cookies, cookie)
		}
		s.missed = !live[cookie]
	}
}
