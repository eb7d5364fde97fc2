package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend/microvm/api"
	"github.com/sandbox/sandbox/internal/backend/microvm/bundle"
	"github.com/sandbox/sandbox/internal/backend/microvm/jail"
	"github.com/sandbox/sandbox/internal/backend/microvm/netif"
	"github.com/sandbox/sandbox/internal/backend/microvm/pager"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

const (
	vsockSocket = "/run/vsock.socket"
	pagerSocket = "pager.socket"
)

var (
	errBoot    = errors.New("the guest did not boot")
	errRestore = errors.New("the guest was not restored")
)

// Machine is one running guest.
type Machine struct {
	launcher *launcher
	template *template
	dir      string // its state directory
	group    *cgroup.Group
	jail     *jail.Jail
	api      *api.Client
	client   *proto.Client
	network  *network // nil without a gateway

	pager     *pager.Pager // nil unless restored through it
	stopPager context.CancelFunc

	restoredFrom    *os.File // the snapshot's memory; nil for a guest that booted
	hasMemoryOutput bool     // see prepareMemoryOutput

	extracting sync.Mutex // writes to dir

	undo    []func() error // Close calls these, last first
	closing sync.Once
	closed  error
}

// launch brings a guest up in the way that start names. outputs are the files
// for a template's snapshot of it, or nil.
func (l *launcher) launch(ctx context.Context, t *template, start firecracker.Start, outputs []jail.File) (*Machine, error) {
	// The sysctl may have changed since New, and a refusal must not pass for a corrupt snapshot.
	if err := checkStart(start); err != nil {
		return nil, err
	}
	m := &Machine{launcher: l, template: t}
	m.client = proto.NewClient(m.dialGuest, l.config.Timeout, m.explain)
	err := m.startVMM(ctx, start, outputs)
	if err == nil {
		err = m.bringUp(ctx, start, outputs != nil)
	}
	if err != nil {
		_ = m.Close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	go m.client.Watch()
	go func() {
		// A guest that is given up on must not run on until someone closes it.
		<-m.client.Done()
		if outputs == nil {
			m.jail.Helper().Stop()
		}
	}()
	return m, nil
}

// startVMM makes the disk, the cgroup, the jail and the network, and starts the VMM in them.
func (m *Machine) startVMM(ctx context.Context, start firecracker.Start, outputs []jail.File) (err error) {
	l, t := m.launcher, m.template
	if m.dir, err = l.state.New(); err != nil {
		return err
	}
	m.undo = append(m.undo, func() error { return state.Remove(m.dir, ids.Map{}) })
	disk, base := filepath.Join(m.dir, diskFile), filepath.Join(m.dir, "jail")
	if err := errors.Join(copySparse(ctx, disk, t.disk), os.Mkdir(base, 0o700)); err != nil {
		return fmt.Errorf("make the guest's disk: %w", err)
	}
	if m.group, err = l.cgroups.Create(l.limits); err != nil {
		return err
	}
	m.undo = append(m.undo, m.group.Remove)

	if outputs == nil {
		if outputs, err = m.makeOutputs(); err != nil {
			return err
		}
	}
	if start != firecracker.Boot {
		if m.restoredFrom, err = os.Open(t.memory); err != nil {
			return err
		}
		m.undo = append(m.undo, m.restoredFrom.Close)
	}
	files := append(slices.Clip(outputs), jail.File{Name: bundle.Root, Source: t.root}, jail.File{Name: diskFile, Source: disk, Writable: true})
	switch start {
	case firecracker.Boot:
		files = append(files, jail.File{Name: bundle.Kernel, Source: t.bundle.Path(bundle.Kernel)},
			jail.File{Name: bundle.Initramfs, Source: t.bundle.Path(bundle.Initramfs)})
	case firecracker.RestoreFile:
		files = append(files, jail.File{Name: memoryFile, Source: t.memory})
		fallthrough
	case firecracker.RestoreUFFD:
		files = append(files, jail.File{Name: stateFile, Source: t.state})
	}
	if m.jail, err = jail.New(ctx, l.binaries, base, files); err != nil {
		return err
	}
	if start == firecracker.RestoreUFFD {
		if err := m.startPager(); err != nil {
			return err
		}
	}
	// The jail now holds the files. Another process may have replaced some of them first.
	if !t.intact() {
		return errors.New("the bundle or its snapshot changed while in use")
	}
	groups := []*cgroup.Group{m.group}
	if l.config.Egress.Serves() {
		if groups, err = m.connect(ctx); err != nil {
			return err
		}
	}
	if err := m.jail.Start(ctx, groups, max(l.config.Memory, l.config.diskSize())); err != nil {
		return err
	}
	go func() {
		<-m.jail.Exited()
		m.client.Fail(m.withConsole(m.exit()))
	}()
	m.api = api.New(func(ctx context.Context) (net.Conn, error) {
		return await(ctx, func() (net.Conn, error) { return m.jail.Dial(ctx, jail.APISocket) })
	})
	return nil
}

func commandLine(network bool) string {
	// A panic restarts the guest at once, and a restart ends the VMM.
	line := "console=ttyS0 quiet loglevel=3 reboot=k panic=-1 oops=panic pci=off swiotlb=noforce cryptomgr.notests"
	if runtime.GOARCH == "amd64" {
		line += " i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd"
	}
	if network {
		line += " " + netif.Variable + "=1"
		// The gateway learns that a client is gone when the guest forgets its socket.
		line += " sysctl.net.ipv4.tcp_fin_timeout=5"
	}
	return line
}

// bringUp boots or restores the guest, and sends it fresh entropy and the time.
func (m *Machine) bringUp(ctx context.Context, start firecracker.Start, forSnapshot bool) error {
	c := &m.launcher.config
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	defer m.api.Close()
	go func() {
		select {
		case <-m.client.Done():
			cancel()
		case <-ctx.Done():
		}
	}()

	var err error
	failure := errRestore
	switch start {
	case firecracker.Boot:
		machine := api.Machine{
			VCPUs: c.VCPUs, MemoryMiB: int(c.Memory / mib), ForSnapshot: forSnapshot, Vsock: vsockSocket,
			Kernel: "/" + bundle.Kernel, Initrd: "/" + bundle.Initramfs, CommandLine: m.launcher.cmdline,
			Drives: []api.Drive{{ID: "root", Path: "/" + bundle.Root, ReadOnly: true}, {ID: "disk", Path: "/" + diskFile}},
		}
		if m.network != nil {
			machine.NIC = &api.NIC{ID: netif.Guest.Name, TAP: netif.Host.Name, MAC: net.HardwareAddr(netif.Guest.MAC[:]).String()}
		}
		failure, err = errBoot, m.api.Boot(ctx, machine)
	case firecracker.RestoreFile:
		err = m.api.Restore(ctx, "/"+stateFile, api.Memory{Type: api.File, Path: "/" + memoryFile})
	case firecracker.RestoreUFFD:
		err = m.api.Restore(ctx, "/"+stateFile, api.Memory{Type: api.Uffd, Path: "/" + pagerSocket})
	}
	if err == nil {
		err = m.client.Hello(ctx)
	}
	switch {
	case err == nil:
		return nil
	case errors.As(err, new(*api.Error)):
		err = m.withConsole(err)
	case m.client.Err() != nil:
		err = m.client.Err()
	case ctx.Err() != nil:
		err = m.withConsole(fmt.Errorf("it gave no answer within %v", c.Timeout))
	case proto.Reported(err):
		return fmt.Errorf("the guest cannot be used: %w", err)
	default:
		err = m.explain(err)
	}
	return fmt.Errorf("%w: %w", failure, err)
}

// await dials until something listens. Firecracker does not say when it is ready.
func await(ctx context.Context, dial func() (net.Conn, error)) (net.Conn, error) {
	for began := time.Now(); ; {
		conn, err := dial()
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ECONNREFUSED) &&
			!errors.Is(err, syscall.EAGAIN) && !errors.Is(err, api.ErrRefused) {
			return conn, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(min(max(time.Since(began)/10, 200*time.Microsecond), 50*time.Millisecond)):
		}
	}
}

// dialGuest connects to the guest. It retries while the guest is booting, or has too
// many connections.
func (m *Machine) dialGuest(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, m.launcher.config.Timeout)
	defer cancel()
	conn, err := await(ctx, func() (net.Conn, error) {
		conn, err := m.jail.Dial(ctx, vsockSocket)
		if err != nil {
			return nil, err
		}
		if err := api.Connect(ctx, conn, proto.Port); err != nil {
			conn.Close()
			return nil, err
		}
		return conn, nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("it accepted no connection within %v", m.launcher.config.Timeout)
	}
	return conn, err
}

// startPager serves the guest's memory. The VMM cannot outlast the pager,
// since its next fault would hang for ever.
func (m *Machine) startPager() error {
	memory, err := os.Open(m.template.memory)
	if err != nil {
		return err
	}
	l, err := m.jail.Listen(pagerSocket)
	if err != nil {
		memory.Close()
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	m.pager, m.stopPager = &pager.Pager{Prefetch: m.template.prefetch, Learn: m.template.learning}, cancel
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer memory.Close()
		conn, err := l.AcceptUnix()
		l.Close()
		if err == nil {
			defer conn.Close()
			err = m.pager.Serve(ctx, conn, memory)
		}
		m.client.Fail(m.explain(fmt.Errorf("the page-fault handler ended: %w", cmp.Or(err, errors.New("it was stopped")))))
		m.jail.Helper().Stop()
	}()
	m.undo = append(m.undo, func() error {
		cancel()
		l.Close()
		<-done
		return nil
	})
	return nil
}

// explain adds the guest's console to a connection's error. A broken connection is
// often the first sign that the VMM has ended, so it waits briefly to report that instead.
func (m *Machine) explain(err error) error {
	if !errors.Is(err, proto.ErrProtocol) {
		select {
		case <-m.jail.Exited():
			err = m.exit()
		case <-m.client.Done():
		case <-time.After(250 * time.Millisecond):
		}
	}
	return m.withConsole(err)
}

func (m *Machine) exit() error {
	if stats, _ := m.group.Stats(); stats.OOMKills > 0 {
		return fmt.Errorf("%w: it ran out of memory on the host", m.jail.Exit())
	}
	return m.jail.Exit()
}

func (m *Machine) withConsole(err error) error {
	if tail := m.jail.Console(); tail != "" {
		return fmt.Errorf("%w; the console ends:%s", err, tail)
	}
	return err
}

// Alive reports whether the guest can still be used.
func (m *Machine) Alive() bool { return m.client.Err() == nil }

// Close kills the VMM, and returns once nothing of the machine is left.
func (m *Machine) Close() error {
	m.closing.Do(func() {
		m.client.Close()
		if m.api != nil {
			m.api.Close()
		}
		if m.jail != nil {
			m.jail.Close()
		}
		m.extracting.Lock()
		defer m.extracting.Unlock()
		for _, undo := range slices.Backward(m.undo) {
			m.closed = errors.Join(m.closed, undo())
		}
	})
	return named(m.closed)
}
