package api

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"
)

// record serves the API with answer, and lists the requests.
func record(t *testing.T, answer http.HandlerFunc) (*Client, *[]string) {
	var calls []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		calls = append(calls, r.Method+" "+r.URL.Path+" "+string(body))
		answer(w, r)
	}))
	t.Cleanup(server.Close)
	c := New(func(context.Context) (net.Conn, error) { return net.Dial("tcp", server.Listener.Addr().String()) })
	t.Cleanup(c.Close)
	return c, &calls
}

func accept(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }

func TestRequests(t *testing.T) {
	c, calls := record(t, accept)
	ctx := t.Context()
	err := errors.Join(
		c.Boot(ctx, Machine{
			VCPUs: 2, MemoryMiB: 256, Kernel: "/k", Initrd: "/i", CommandLine: "quiet", Vsock: "/v", ForSnapshot: true,
			Drives: []Drive{{ID: "root", Path: "/r", ReadOnly: true}},
			NIC:    &NIC{"eth0", "tap0", "02:00:00:00:00:02"},
		}),
		c.Snapshot(ctx, Diff, "/s", "/m"),
		c.Resume(ctx),
		c.Restore(ctx, "/s", Memory{Uffd, "/u"}),
	)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		`PUT /machine-config {"vcpu_count":2,"mem_size_mib":256,"track_dirty_pages":true}`,
		`PUT /boot-source {"kernel_image_path":"/k","initrd_path":"/i","boot_args":"quiet"}`,
		`PUT /drives/root {"drive_id":"root","path_on_host":"/r","is_read_only":true,"is_root_device":false}`,
		`PUT /network-interfaces/eth0 {"iface_id":"eth0","host_dev_name":"tap0","guest_mac":"02:00:00:00:00:02"}`,
		`PUT /vsock {"guest_cid":3,"uds_path":"/v"}`,
		`PUT /actions {"action_type":"InstanceStart"}`,
		`PATCH /vm {"state":"Paused"}`,
		`PUT /snapshot/create {"snapshot_type":"Diff","snapshot_path":"/s","mem_file_path":"/m"}`,
		`PATCH /vm {"state":"Resumed"}`,
		`PUT /snapshot/load {"snapshot_path":"/s","mem_backend":{"backend_type":"Uffd","backend_path":"/u"},"resume_vm":true,"track_dirty_pages":true}`,
	}
	if !slices.Equal(*calls, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(*calls, "\n"), strings.Join(want, "\n"))
	}
}

func TestRefusalStopsTheSequence(t *testing.T) {
	for body, want := range map[string]string{
		`{"fault_message":"too many vCPUs"}`: "too many vCPUs",
		strings.Repeat("x", 1<<20):           strings.Repeat("x", maxAnswer),
	} {
		c, calls := record(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusBadRequest)
			_, _ = io.WriteString(w, body)
		})
		refusal, ok := errors.AsType[*Error](c.Boot(t.Context(), Machine{}))
		if !ok || *refusal != (Error{"PUT /machine-config", http.StatusBadRequest, want}) || len(*calls) != 1 {
			t.Errorf("got %.100v after %d calls", refusal, len(*calls))
		}
	}
}

func TestSilenceEndsWithTheContext(t *testing.T) {
	c, _ := record(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := c.Restore(ctx, "/s", Memory{File, "/m"}); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
}

func TestConnect(t *testing.T) {
	for answer, want := range map[string]string{
		"OK 1073741824\n":       "",
		"":                      "refused",
		"NO\n":                  "answered",
		"OK 1\nmore":            "refused",
		strings.Repeat("9", 99): "answered",
	} {
		host, vmm := net.Pipe()
		go func() {
			defer vmm.Close()
			if line, _ := bufio.NewReader(vmm).ReadString('\n'); line == "CONNECT 52\n" {
				_, _ = io.WriteString(vmm, answer)
			}
		}()
		err := Connect(t.Context(), host, 52)
		host.Close()
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("answer %q: got %v, want %q", answer, err, want)
		}
	}
}
