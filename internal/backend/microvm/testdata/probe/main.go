//go:build linux

// Command probe tries, inside a test's guest, what the rings should refuse. It
// prints "ok" or the error.
package main

import (
	"bufio"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend/microvm/netif"
)

func main() {
	var err error
	switch os.Args[1] {
	case "vsock":
		_, err = unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0)
	case "ptrace":
		// ESRCH means that the call reached the kernel, which found no such tracee.
		// PTRACE_TRACEME would not do: the runtime's next signal would stop this
		// process, and the shell would run its next command before this one printed.
		if _, _, errno := unix.RawSyscall(unix.SYS_PTRACE, unix.PTRACE_CONT, uintptr(os.Getpid()), 0); errno != unix.ESRCH {
			err = errno
		}
	case "frames":
		err = frames()
	case "echo":
		err = echo(os.Args[2])
	case "count":
		err = count(os.Args[2])
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	fmt.Println("ok")
}

// frames sends three UDP datagrams, to port 9, that are not for the gateway:
// to the link's other end, past it, and to it from a false address.
func frames() error {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0)
	if err != nil {
		return err
	}
	link, err := net.InterfaceByName(netif.Guest.Name)
	if err != nil {
		return err
	}
	for _, ends := range [][2][4]byte{
		{netif.Guest.IP, netif.Host.IP}, {netif.Guest.IP, {203, 0, 113, 7}}, {{203, 0, 113, 8}, netif.Host.IP},
	} {
		ip := append(append([]byte{0x45, 0, 0, 32, 0, 0, 0, 0, 64, unix.IPPROTO_UDP, 0, 0}, ends[0][:]...), ends[1][:]...)
		var sum uint32
		for i := 0; i < len(ip); i += 2 {
			sum += uint32(binary.BigEndian.Uint16(ip[i:]))
		}
		binary.BigEndian.PutUint16(ip[10:], ^uint16(sum+sum>>16))
		frame := fmt.Appendf(nil, "%s%s\x08\x00%s\x00\x09\x00\x09\x00\x0c\x00\x00ping", netif.Host.MAC, netif.Guest.MAC, ip)
		if err := unix.Sendto(fd, frame, 0, &unix.SockaddrLinklayer{Ifindex: link.Index}); err != nil {
			return err
		}
	}
	return nil
}

// echo serves one connection.
func echo(address string) error {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Println("listening")
	conn, err := l.Accept()
	if err == nil {
		_, err = io.Copy(conn, conn)
	}
	return err
}

// count answers each line that a client sends with a counter that only its memory
// holds, random bytes from the kernel, and the time. It prints the counter too.
func count(address string) error {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Println("listening")
	var counter atomic.Int64
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				n := counter.Add(1)
				fmt.Println(n)
				fmt.Fprintln(conn, n, rand.Text(), time.Now().Unix())
			}
		}()
	}
}
