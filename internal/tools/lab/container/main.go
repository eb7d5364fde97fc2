//go:build linux

// Container runs a command in an imitation of a Docker container, with runc and no
// daemon. It takes the flags of `docker run` that matter to a sandbox. The image is
// this machine's /usr and /etc, and the network has only loopback.
//
//	go run ./internal/tools/lab/container [flags] COMMAND [ARG...]
//
// Unlike Docker, it loads no AppArmor profile and makes no cgroup, and --privileged
// gives neither the host's devices nor a writable /sys.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/spf13/pflag"
)

// scratchVar names the container's directory to the second stage, which runs in a
// private mount namespace.
const scratchVar = "SANDBOX_CONTAINER_SCRATCH"

// options holds the flags of `docker run`.
type options struct {
	user, workdir          string
	privileged             bool
	security, volumes, env []string
	args                   []string
}

func main() {
	err := run(parse(os.Args[1:]))
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exit.ExitCode())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "container:", err)
		os.Exit(125) // as Docker does for its own errors
	}
}

func parse(args []string) options {
	var o options
	f := pflag.NewFlagSet("container [flags] COMMAND [ARG...]", pflag.ExitOnError)
	f.SetInterspersed(false)
	f.StringVarP(&o.user, "user", "u", "0:0", "run as `UID:GID`")
	f.StringVarP(&o.workdir, "workdir", "w", "/", "start in `DIR`")
	f.BoolVar(&o.privileged, "privileged", false, "give every capability, with no filter and no masked path")
	f.StringArrayVar(&o.security, "security-opt", nil, "seccomp=unconfined, apparmor=unconfined or systempaths=unconfined")
	f.StringArrayVarP(&o.volumes, "volume", "v", nil, "mount a host path or a new named volume, `SOURCE:TARGET[:ro]`")
	f.StringArrayVarP(&o.env, "env", "e", nil, "set `KEY=VALUE`")
	_ = f.Parse(args) // it exits on an error
	o.args = f.Args()
	return o
}

func run(o options) error {
	runc, err := exec.LookPath("runc")
	switch {
	case len(o.args) == 0:
		return errors.New("name a command to run")
	case os.Geteuid() != 0:
		return errors.New("only root can start a container")
	case err != nil:
		return fmt.Errorf("%w; install the package runc", err)
	}
	if scratch := os.Getenv(scratchVar); scratch != "" {
		return start(o, runc, scratch)
	}
	scratch, err := os.MkdirTemp("/var/tmp", "sandbox-container-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	return secondStage(scratch)
}

// secondStage runs this program again, as the first process of new mount and PID
// namespaces. Every mount and process of the container then ends with it.
func secondStage(scratch string) error {
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), scratchVar+"="+scratch)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	runtime.LockOSThread() // Pdeathsig fires when the starting thread exits; see prctl(2)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		<-stop
		_ = cmd.Process.Kill()
	}()
	return cmd.Wait()
}

// start makes the container's bundle, and replaces this process with runc.
func start(o options, runc, scratch string) error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s is for this program's own use", scratchVar)
	}
	config, err := o.spec(scratch)
	if err != nil {
		return err
	}
	if err := errors.Join(prepareHost(), mountRoot(scratch)); err != nil {
		return err
	}
	data, err := json.Marshal(config)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(scratch, "config.json"), data, 0o600); err != nil {
		return err
	}
	// With --rootless, runc carries on when it cannot make a cgroup.
	args := []string{"runc", "--rootless=true", "--root", filepath.Join(scratch, "runc"), "run", "--bundle", scratch, filepath.Base(scratch)}
	return syscall.Exec(runc, args, nil)
}
