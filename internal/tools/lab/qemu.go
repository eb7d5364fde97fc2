//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/tools/lab/job"
)

// quickKernel turns off kernel features that are slow to emulate and that no test
// depends on. For example, with address randomisation QEMU has to translate a program's
// code again each time that it starts.
const quickKernel = "norandmaps mitigations=off init_on_alloc=0 cryptomgr.notests"

// emulators holds what differs between the architectures.
var emulators = map[string]struct{ program, pkg, board, console string }{
	"amd64": {"qemu-system-x86_64", "qemu-system-x86", "pc", "ttyS0"},
	"arm64": {"qemu-system-aarch64", "qemu-system-arm", "virt", "ttyAMA0"},
}

// steadyTick holds kernel arguments for a guest that runs nested guests. QEMU 7.2
// can leave an interrupt pending while a nested guest runs, and a one-shot timer
// then never fires again. A periodic tick avoids that.
const steadyTick = "nohz=off highres=off"

// machine is a guest that is ready to boot.
type machine struct {
	config
	kernel kernel
	root   rootDisk
	stage  *stage
	job    job.Job
	dir    string   // its scratch directory
	broken []string // reports of packages that did not build
}

func (m *machine) file(name string) string { return filepath.Join(m.dir, name) }

func (m *machine) qemuArgs() []string {
	escape := func(path string) string { return strings.ReplaceAll(path, ",", ",,") }
	emulator := emulators[m.arch()]
	cmdline := "console=" + emulator.console + " quiet panic=-1 oops=panic no_timer_check " + quickKernel + " " + hosts[m.host].cmdline + " " + m.cmdline
	if m.kvm {
		cmdline += " " + steadyTick
	}
	args := []string{
		// Debian's 6.12 crashes with two emulated processors under QEMU 7.2.
		"-accel", "tcg", "-machine", emulator.board, "-cpu", kernelBuilds[m.config.kernel].processor, "-smp", "1", "-m", strconv.Itoa(m.memory),
		"-nodefaults", "-no-user-config", "-nic", "none", "-display", "none", "-no-reboot",
		"-kernel", m.kernel.file("vmlinuz"), "-initrd", m.kernel.file("initrd"),
		"-append", cmdline,
		"-chardev", "file,id=console,path=" + escape(m.file("console")), "-serial", "chardev:console",
		"-device", "virtio-serial-pci",
		"-chardev", "file,id=output,path=/dev/stdout", "-device", "virtserialport,chardev=output,name=" + job.OutputPort,
		"-chardev", "file,id=verdict,path=" + escape(m.file("verdict")), "-device", "virtserialport,chardev=verdict,name=" + job.VerdictPort,
	}
	for _, disk := range []string{
		escape(m.root.image) + ",snapshot=on", escape(m.file("disk")), escape(m.kernel.file("disk")) + ",readonly=on", escape(m.file("swap")),
	} {
		args = append(args, "-drive", "if=virtio,format=raw,cache=unsafe,file="+disk)
	}
	return args
}

// boot runs the guest until it powers off. It returns an error if the guest gave no
// verdict.
func (m *machine) boot(ctx context.Context, out io.Writer) (passed bool, err error) {
	if hosts[m.host].local {
		return m.runHere(ctx, out)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// The runner in the guest kills a package that exceeds the timeout, and reports it.
	// So a longer silence means that the guest's kernel has hung.
	limit := m.timeout + time.Minute
	watchdog := time.AfterFunc(limit, func() { cancel(fmt.Errorf("the guest hung: no output for %v", limit)) })
	defer watchdog.Stop()

	cmd := exec.CommandContext(ctx, emulators[m.arch()].program, m.qemuArgs()...)
	cmd.Stdout = writerFunc(func(p []byte) (int, error) {
		watchdog.Reset(limit)
		return out.Write(p)
	})
	cmd.Stderr = cmd.Stdout
	runtime.LockOSThread() // Pdeathsig fires when the starting thread exits; see prctl(2)
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	err = cmd.Run()

	switch verdict, _ := os.ReadFile(m.file("verdict")); {
	case string(verdict) == job.Passed || string(verdict) == job.Failed:
		return string(verdict) == job.Passed, nil
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case err == nil:
		err = errors.New("the guest stopped before its tests ended")
	}
	console, _ := os.ReadFile(m.file("console"))
	return false, fmt.Errorf("%w; the end of its console:\n%s", err, console[max(0, len(console)-8192):])
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
