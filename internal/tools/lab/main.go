//go:build linux

// Lab runs Go tests on Debian's kernels, in an emulated machine with no network.
// docs/lab.md is its manual.
//
//	go run ./internal/tools/lab [flags] PACKAGES
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
)

// config describes one boot.
type config struct {
	kernel  string
	user    string
	host    string // a key of hosts
	run     string
	skip    string
	short   bool
	kvm     bool
	cmdline string
	script  string
	memory  int // MiB
	timeout time.Duration

	sysctls, env, files, lacks, testArgs []string

	packages []string // import paths or patterns
	omit     []string // directories of the module whose packages are left out
}

func (c config) String() string {
	if hosts[c.host].local {
		return "this machine, " + c.host
	}
	words := append([]string{"Linux " + c.kernel, "as " + c.user, c.host, c.cmdline}, c.sysctls...)
	return strings.Join(slices.DeleteFunc(words, func(w string) bool { return w == "" }), ", ")
}

func (c config) arch() string { return kernelBuilds[c.kernel].arch }

func (c config) rootDisk(ctx context.Context) (rootDisk, error) {
	if c.arch() == "arm64" {
		return arm64System.makeRoot(ctx)
	}
	if s := hosts[c.host].system; s != nil {
		return s.makeRoot(ctx)
	}
	return makeRoot(ctx)
}

var errFailed = errors.New("tests failed")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	boots, err := parse(os.Args[1:])
	if err == nil {
		err = runAll(ctx, boots)
	}
	stop()
	switch {
	case errors.Is(err, errFailed):
		os.Exit(1)
	case err != nil:
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(2)
	}
}

func parse(args []string) ([]config, error) {
	var c config
	special := strings.Join(slices.Sorted(maps.Keys(hosts))[1:], ", ")
	f := flag.NewFlagSet("go run ./internal/tools/lab [flags] PACKAGES", flag.ExitOnError)
	whole := f.Bool("matrix", false, "run the whole matrix of kernels, users and restricted hosts")
	quick := f.Bool("quick", false, "with -matrix, run each of root's tests on only one kernel, and leave out some packages")
	chosen := f.String("hosts", "", "run the tests of these `hosts`, separated by commas, or of all")
	f.StringVar(&c.kernel, "kernel", "6.12", "6.12, 6.1, all for both, 6.1-arm64 or 6.12-arm64-16k")
	f.StringVar(&c.user, "user", "root", "root, nobody or all")
	f.StringVar(&c.host, "host", "", "boot a special `host`: "+special)
	f.StringVar(&c.run, "run", "", "run only the tests that match this `regexp`")
	f.StringVar(&c.skip, "skip", "", "skip the tests that match this `regexp`")
	f.BoolVar(&c.short, "short", false, "pass -short to the tests")
	f.BoolVar(&c.kvm, "kvm", false, "load KVM, and copy in this host's firecracker and jailer")
	f.StringVar(&c.cmdline, "append", "", "further kernel `arguments`")
	f.StringVar(&c.script, "sh", "", "run this shell `script` before the tests, as their user")
	f.IntVar(&c.memory, "mem", 2048, "the guest's memory in `MiB`")
	f.DurationVar(&c.timeout, "timeout", 40*time.Minute, "time limit for each package")
	repeated := func(list *[]string, name, usage string, valid func(string) bool) {
		f.Func(name, usage+"; may be repeated", func(s string) error {
			if !valid(s) {
				return errors.New("wrong form")
			}
			*list = append(*list, s)
			return nil
		})
	}
	pair := func(s string) bool { return strings.Index(s, "=") > 0 }
	word := func(s string) bool { return s != "" }
	repeated(&c.sysctls, "sysctl", "set `key=value` in the guest's kernel", pair)
	repeated(&c.env, "env", "set `KEY=VALUE` for the tests", pair)
	repeated(&c.lacks, "lack", "let tests skip for want of this `need`", word)
	repeated(&c.testArgs, "arg", "pass this `argument`, such as -test.count=5, to the tests", word)
	repeated(&c.files, "file", "copy a file or directory in, `SRC:/DST`", func(s string) bool {
		src, dst := splitFile(s)
		return src != "" && path.IsAbs(dst)
	})
	if err := f.Parse(args); err != nil {
		return nil, err
	}
	c.packages = f.Args()
	_, knownHost := hosts[c.host]
	switch {
	case !knownHost:
		return nil, fmt.Errorf("-host %q: want one of %s", c.host, special)
	case c.memory < 256:
		return nil, fmt.Errorf("-mem %d: want at least 256 MiB", c.memory)
	case c.timeout <= 0:
		return nil, fmt.Errorf("-timeout %v: want a positive time", c.timeout)
	case c.host != "" && c.arch() == "arm64":
		return nil, fmt.Errorf("-host %s needs a kernel for amd64", c.host)
	case *chosen != "":
		return chooseHosts(c, *chosen)
	case *whole:
		return matrix(c, *quick), nil
	case len(c.packages) == 0 && c.script == "":
		return nil, errors.New("name the packages to test, such as ./..., or pass -matrix")
	}
	return expand(c)
}

func splitFile(s string) (src, dst string) {
	i := strings.LastIndex(s, ":")
	return s[:max(i, 0)], s[i+1:]
}
