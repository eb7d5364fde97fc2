// Package api is a client for the few calls of Firecracker's API that a sandbox
// needs.
//
// Firecracker is the virtual machine monitor (VMM), the host process that runs one
// guest. It is configured over HTTP on a Unix socket. [Client.Boot] starts a new
// guest, [Client.Snapshot] saves one, and [Client.Restore] runs a saved one.
// [Connect] reaches a port in the guest over vsock, which Firecracker offers to the
// host as a second Unix socket.
//
// Paths in arguments are as the jailed process sees them. A guest may have taken
// the VMM over, so its answers are treated as untrusted.
package api

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
)

// maxAnswer bounds a response, since a guest may have taken the VMM over.
const maxAnswer = 16 << 10

// Client talks to one Firecracker process.
type Client struct{ transport *http.Transport }

// New returns a client that reaches the API socket through dial.
func New(dial func(context.Context) (net.Conn, error)) *Client {
	return &Client{&http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxAnswer,
	}}
}

// Close drops the connection.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Error is a refusal by Firecracker.
type Error struct {
	Call    string
	Status  int
	Message string
}

func (e *Error) Error() string {
	return fmt.Sprintf("firecracker refused %s with status %d: %q", e.Call, e.Status, e.Message)
}

// Machine is a guest to boot.
type Machine struct {
	VCPUs, MemoryMiB            int
	Kernel, Initrd, CommandLine string
	Drives                      []Drive
	Vsock                       string // the host's Unix socket
	NIC                         *NIC
	ForSnapshot                 bool // track dirty pages, which a Diff snapshot needs
}

// Drive is a virtio block device. The guest finds them in this order.
type Drive struct {
	ID       string `json:"drive_id"`
	Path     string `json:"path_on_host"`
	ReadOnly bool   `json:"is_read_only"`
	Root     bool   `json:"is_root_device"`
}

// NIC is a virtio network device on an existing TAP.
type NIC struct {
	ID  string `json:"iface_id"`
	TAP string `json:"host_dev_name"`
	MAC string `json:"guest_mac"`
}

// Memory says where a restored guest's pages come from.
type Memory struct {
	Type string `json:"backend_type"` // File or Uffd
	Path string `json:"backend_path"` // the file, or the pager's socket
}

// The values of Memory.Type.
const (
	File = "File"
	Uffd = "Uffd"
)

type (
	machineConfig struct {
		VCPUs      int  `json:"vcpu_count"`
		MemoryMiB  int  `json:"mem_size_mib"`
		TrackDirty bool `json:"track_dirty_pages"`
	}
	bootSource struct {
		Kernel      string `json:"kernel_image_path"`
		Initrd      string `json:"initrd_path"`
		CommandLine string `json:"boot_args"`
	}
	vsock struct {
		CID  int    `json:"guest_cid"`
		Path string `json:"uds_path"`
	}
	action struct {
		Type string `json:"action_type"`
	}
	vmState struct {
		State string `json:"state"`
	}
	snapshotCreate struct {
		Type   SnapshotKind `json:"snapshot_type"`
		State  string       `json:"snapshot_path"`
		Memory string       `json:"mem_file_path"`
	}
	snapshotLoad struct {
		State      string `json:"snapshot_path"`
		Memory     Memory `json:"mem_backend"`
		Resume     bool   `json:"resume_vm"`
		TrackDirty bool   `json:"track_dirty_pages"`
	}
)

// Boot configures a machine and starts it.
func (c *Client) Boot(ctx context.Context, m Machine) error {
	const guestCID = 3 // private to each VMM
	s := sequence{ctx: ctx, client: c}
	send(&s, http.MethodPut, "/machine-config", machineConfig{m.VCPUs, m.MemoryMiB, m.ForSnapshot})
	send(&s, http.MethodPut, "/boot-source", bootSource{m.Kernel, m.Initrd, m.CommandLine})
	for _, d := range m.Drives {
		send(&s, http.MethodPut, "/drives/"+d.ID, d)
	}
	if m.NIC != nil {
		send(&s, http.MethodPut, "/network-interfaces/"+m.NIC.ID, m.NIC)
	}
	send(&s, http.MethodPut, "/vsock", vsock{guestCID, m.Vsock})
	send(&s, http.MethodPut, "/actions", action{"InstanceStart"})
	return s.err
}

// SnapshotKind says which pages of memory a snapshot writes.
type SnapshotKind string

// The kinds of snapshot.
const (
	Full SnapshotKind = "Full"
	// Diff writes the pages that have changed since the last snapshot, the boot or the
	// restore, and leaves the rest of the file as it is. So the first one after a boot is
	// complete by itself, and has holes where the guest never used its memory.
	Diff SnapshotKind = "Diff"
)

// Snapshot pauses the machine, and writes its state and memory to the two files. It
// resets all vsock connections.
func (c *Client) Snapshot(ctx context.Context, kind SnapshotKind, state, memory string) error {
	s := sequence{ctx: ctx, client: c}
	send(&s, http.MethodPatch, "/vm", vmState{"Paused"})
	send(&s, http.MethodPut, "/snapshot/create", snapshotCreate{kind, state, memory})
	return s.err
}

// Resume lets the machine run again after Snapshot, also after one that could not write
// its files. This package has no call that only pauses, because in Firecracker 1.16.1 a
// resume that follows no snapshot leaves vsock stuck.
func (c *Client) Resume(ctx context.Context) error {
	s := sequence{ctx: ctx, client: c}
	send(&s, http.MethodPatch, "/vm", vmState{"Resumed"})
	return s.err
}

// Restore loads a snapshot into a new process and lets it run, ready for a Diff snapshot.
func (c *Client) Restore(ctx context.Context, state string, memory Memory) error {
	s := sequence{ctx: ctx, client: c}
	send(&s, http.MethodPut, "/snapshot/load", snapshotLoad{State: state, Memory: memory, Resume: true, TrackDirty: true})
	return s.err
}

// sequence is a run of calls that stops at the first failure.
type sequence struct {
	ctx    context.Context
	client *Client
	err    error
}

func send[Body any](s *sequence, method, path string, body Body) {
	if s.err != nil {
		return
	}
	data, err := json.Marshal(body)
	if err != nil {
		s.err = err
		return
	}
	s.err = s.client.do(s.ctx, method, path, data)
}

func (c *Client) do(ctx context.Context, method, path string, body []byte) error {
	call := method + " " + path
	req, err := http.NewRequestWithContext(ctx, method, "http://firecracker"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	// Unlike an http.Client, a Transport follows no redirects.
	res, err := c.transport.RoundTrip(req)
	if err != nil {
		return fmt.Errorf("firecracker did not answer %s: %w", call, err)
	}
	defer res.Body.Close()
	if res.StatusCode == http.StatusNoContent {
		return nil
	}
	answer, _ := io.ReadAll(io.LimitReader(res.Body, maxAnswer))
	var fault struct {
		Message string `json:"fault_message"`
	}
	if err := json.Unmarshal(answer, &fault); err != nil || fault.Message == "" {
		fault.Message = string(answer)
	}
	return &Error{call, res.StatusCode, fault.Message}
}
