package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/policy"
	"github.com/sandbox/sandbox/rootfs/oci"
)

// policyFlags declares the flags that set keys of a policy. Parsing only records
// each flag as an edit. load then reads the policy file and applies the edits in
// order. So flags override the file wherever --policy stands, and a later flag
// overrides an earlier one.
type policyFlags struct {
	set   *pflag.FlagSet
	edits []func() error
	files []string
	p     policy.Policy
	// allowedCalls holds the values of --allow-syscall. In p.Seccomp.Allow they would
	// create a profile, which would override one that from_env finds.
	allowedCalls []string

	warnings []string
}

// edit is the pflag.Value of a policy flag.
type edit struct {
	flags *policyFlags
	name  string
	typ   string
	apply func(string) error
}

func (e edit) String() string { return "" }
func (e edit) Type() string   { return e.typ }

// Set records the value, and leaves checking it to load. If Set returned an error,
// pflag would quote the value, which may be a secret.
func (e edit) Set(value string) error {
	e.flags.edits = append(e.flags.edits, func() error {
		err := errors.New("the value is empty")
		if value != "" {
			err = e.apply(value)
		}
		if err != nil {
			return fmt.Errorf("--%s: %w", e.name, err)
		}
		return nil
	})
	return nil
}

// value declares a flag that takes a value. name is "long", or "long,s" to add the
// short form -s.
func (f *policyFlags) value(name, usage string, apply func(string) error) {
	long, short, _ := strings.Cut(name, ",")
	f.set.VarP(edit{f, long, "string", apply}, long, short, usage)
}

// toggle declares a boolean flag, which --name turns on and --name=false turns off.
func (f *policyFlags) toggle(name, usage string, apply func(bool)) {
	flag := f.set.VarPF(edit{f, name, "bool", func(s string) error {
		on, err := strconv.ParseBool(s)
		if err != nil {
			return fmt.Errorf("%q is not true or false", s)
		}
		apply(on)
		return nil
	}}, name, "", usage)
	flag.NoOptDefVal, flag.DefValue = "true", "false"
}

func newPolicyFlags(set *pflag.FlagSet) *policyFlags {
	f := &policyFlags{set: set}
	set.StringArrayVar(&f.files, "policy", nil, "read settings from a policy `FILE`; flags override and add to it")
	f.declareFiles()
	f.declareLimits()
	f.declareNetwork()
	f.declareLayers()
	return f
}

func (f *policyFlags) declareFiles() {
	p, w, files := &f.p, &f.p.Workspace, &f.p.Files
	f.value("workspace,w", "the writable working `DIR` (default: the current one)", func(dir string) error {
		w.Path, w.None, w.InImage = dir, false, false
		return nil
	})
	f.toggle("no-workspace", "start in an empty private home", store(&w.None))
	f.value("ro", "let the command read `PATH`", moveTo(&files.ReadOnly, &files.ReadWrite, &files.Hidden))
	f.value("rw", "let the command read and write `PATH`", moveTo(&files.ReadWrite, &files.ReadOnly, &files.Hidden))
	f.value("hide", "show `PATH` as empty; takes patterns such as '*.key', and lists with commas",
		f.pathList(moveTo(&files.Hidden, &files.ReadOnly, &files.ReadWrite, &files.Unmasked)))
	f.value("unmask", "show a `PATH` that is hidden by default, such as .env, without granting more access", moveTo(&files.Unmasked, &files.Hidden))
	f.value("mount", "show a host path at another path, writable unless :ro follows: `SOURCE:TARGET[:ro]`", mountFlag(files, &files.Mounts, parseMount))
	f.value("tmpfs", "mount an empty directory in memory: `TARGET:SIZE`", mountFlag(files, &files.Tmpfs, parseTmpfs))
	f.toggle("host-scratch", "without namespaces, share /tmp and /dev/shm, show /proc and allow new terminals", store(&files.HostScratch))
	f.toggle("writable-git", "let the command write to the workspace's .git", store(&w.WritableGit))
	f.toggle("cow", "keep writes out of the workspace (copy-on-write)", store(&w.CopyOnWrite))
	f.toggle("copy", "like --cow, but with a private copy, which needs no namespaces", store(&w.Copy))
	f.toggle("commits", "let git write, and bring back commits but never hooks or configuration", store(&w.Commits))
	f.toggle("merge", "when applying changes, merge them with your edits to other lines", store(&w.Merge))
	f.toggle("no-toolchains", "leave out your language toolchains and their caches", func(on bool) { p.Toolchains = new(!on) })
	f.toggle("fresh-caches", "discard the caches that earlier runs filled in this workspace, and keep none", store(&p.FreshCaches))
	f.value("env,e", "set an environment variable, or pass on yours: `KEY[=VALUE]`", add(&p.Env))
	f.value("user", "run as the user `NAME[:GROUP]` inside the sandbox", text(&p.User))
	f.value("image", "run in an image: `REF|DIR|TAR`", text(&p.Image.Ref))
	f.toggle("docker-compat", "in an image, give root Docker's capabilities, and let sudo, sshd, chroot and ping work", store(&p.DockerCompat))
	f.value("platform", "use the image for the platform `linux/ARCH`", text(&p.Image.Platform))
	f.value("pull", "`WHEN` to contact the registry: missing (default), always or never", func(s string) error {
		p.Image.Pull = oci.Pull(s)
		return nil
	})
	f.value("store", "keep images in `DIR`", text(&p.Image.Store))
	f.value("state-dir", "keep what the sandbox writes to disk beneath `DIR` (default /var/tmp)", text(&p.StateDir))
}

func (f *policyFlags) declareLimits() {
	l := &f.p.Limits
	f.value("timeout", "end the command after `DURATION`, such as 30s", parsed(l.Timeout.UnmarshalText))
	f.value("grace", "wait `DURATION` between TERM and KILL (default 0s)", parsed(l.Grace.UnmarshalText))
	f.value("memory", "limit memory to `SIZE`, such as 512M", parsed(l.Memory.UnmarshalText))
	f.value("cpus", "limit CPU time to `N` cores, such as 1.5", func(s string) (err error) {
		l.CPUs, err = strconv.ParseFloat(s, 64)
		if err != nil {
			return fmt.Errorf("%q is not a number", s)
		}
		return nil
	})
	f.value("pids", "limit processes and threads to `N`", func(s string) (err error) {
		l.PIDs, err = wholeNumber(s)
		return err
	})
	f.value("cpuset", "run only on the processors in `LIST`, such as 0-3,8", text(&l.CPUSet))
	f.toggle("oom-kill-one", "at the memory limit, kill one process and let the command carry on", store(&l.OOMKillOne))
	f.value("cpu-time", "end the command once its processes have used `DURATION` of CPU time", parsed(l.CPUTime.UnmarshalText))
	f.value("stack", "let each process's stack grow to `SIZE`", parsed(l.Stack.UnmarshalText))
	f.value("file-size", "limit each file that the command writes to `SIZE`", parsed(l.FileSize.UnmarshalText))
	f.value("open-files", "limit each process to `N` descriptors", func(s string) (err error) {
		l.OpenFiles, err = wholeNumber(s)
		return err
	})
	f.value("max-output", "end the command once it has printed more than `SIZE`", parsed(l.MaxOutput.UnmarshalText))
	f.value("disk", "limit writes to `SIZE`, except those that go straight to the host", parsed(l.Disk.UnmarshalText))
	f.value("output-limit", "keep `SIZE` of each captured stream (default 1M; 16K for mcp)", parsed(l.Output.UnmarshalText))
	f.value("cgroup-parent", "create cgroups beneath the cgroup `GROUP`", text(&l.CgroupParent))
}

func (f *policyFlags) declareNetwork() {
	n := &f.p.Network
	f.value("allow", "let the command reach `HOST[:PORT]`", commas(add(&n.Allow)))
	f.value("allow-preset", "allow a package registry by `NAME`, such as pypi, npm or go", commas(add(&n.Presets)))
	f.value("deny", "refuse `HOST[:PORT]`, even if another flag allows it", commas(add(&n.Deny)))
	f.value("allow-addr", "let allowed names resolve into a private `CIDR`", commas(add(&n.AllowAddrs)))
	f.value("host-port", "let the command reach `PORT` of your localhost", commas(func(s string) error {
		port, err := wholeNumber(s)
		n.HostPorts = append(n.HostPorts, port)
		return err
	}))
	f.value("publish,p", "serve the sandbox's PORT on your localhost: `[HOSTPORT:]PORT`", commas(func(s string) error {
		n.Publish = append(n.Publish, s)
		_, err := parsePublication(s)
		return err
	}))
	f.value("secret", "allow HOST, and send it a secret variable that the command cannot read: `ENVNAME@HOST`", func(s string) error {
		env, host, _ := strings.Cut(s, "@")
		if env == "" || host == "" || strings.Contains(env, "=") {
			return errors.New("want ENVNAME@HOST, with the name of a variable and not its value")
		}
		n.Secrets = append(n.Secrets, policy.Secret{Env: env, Hosts: strings.Split(host, ",")})
		return nil
	})
	f.value("secret-param", "let a secret go in a parameter of a query or a form too: `ENVNAME=PARAM`", func(s string) error {
		env, params, _ := strings.Cut(s, "=")
		if env == "" || params == "" {
			return errors.New("want ENVNAME=PARAM")
		}
		n.Secrets = append(n.Secrets, policy.Secret{Env: env, Params: strings.Split(params, ",")})
		return nil
	})
	f.value("secret-prefix", "start a secret's placeholder as its client expects: `ENVNAME=PREFIX`", func(s string) error {
		env, prefix, _ := strings.Cut(s, "=")
		if env == "" || prefix == "" {
			return errors.New("want ENVNAME=PREFIX")
		}
		n.Secrets = append(n.Secrets, policy.Secret{Env: env, Prefix: prefix})
		return nil
	})
	f.value("resolve", "give a name a fixed address: `HOST=ADDR`", func(s string) error {
		host, addr, _ := strings.Cut(s, "=")
		if host == "" || addr == "" {
			return fmt.Errorf("%q is not HOST=ADDR", s)
		}
		if n.Resolve == nil {
			n.Resolve = map[string]string{}
		}
		n.Resolve[host] = addr
		return nil
	})
	f.value("add-host", "add an entry to /etc/hosts inside: `NAME=ADDR`", add(&n.AddHosts))
	f.value("upstream-ca", "also trust the certificates in a PEM `FILE`", add(&n.UpstreamCA))
	f.toggle("host-network", "share the host's whole network", store(&n.Host))
}

func (f *policyFlags) declareLayers() {
	p, s := &f.p, &f.p.Seccomp
	layers := func(list *[]sandbox.Layer) func(string) error {
		return commas(func(name string) error {
			layer, err := sandbox.ParseLayer(name)
			if err != nil {
				return err
			}
			*list = append(*list, layer)
			return nil
		})
	}
	f.value("seccomp-profile", "filter system calls by a `FILE` in Docker's format, or \"docker\"", text(&s.Profile))
	f.value("allow-syscall", "allow the system call `NAME`, or one kind of socket, such as socket:inet:icmp", commas(add(&f.allowedCalls)))
	f.value("deny-syscall", "refuse the system call `NAME`", commas(f.denyCall))
	f.value("vm", "run in a microVM from `BUNDLE`", text(&p.VM.Bundle))
	f.value("without", "switch layers off: `LAYER,...`", layers(&p.Without))
	f.value("optional", "leave out layers that this host lacks: `LAYER,...`", layers(&p.Optional))
	f.toggle("disabled", "run the command unconfined", store(&p.Disabled))
	f.value("events", "append what happens to `FILE`, as JSON lines; it must lie outside the workspace", text(&p.Events))
	f.toggle("explain", "also report the paths and hosts that the command was denied", store(&p.Explain))
}

// denyCall is --deny-syscall. An earlier --allow-syscall that may overlap moves into the profile,
// where a refusal overrides it.
func (f *policyFlags) denyCall(name string) error {
	s := &f.p.Seccomp
	call, _, _ := strings.Cut(name, ":")
	f.allowedCalls = slices.DeleteFunc(f.allowedCalls, func(allowed string) bool {
		overlaps := allowed == spec.Nesting || strings.HasPrefix(allowed+":", call+":")
		if overlaps {
			s.Allow = append(s.Allow, allowed)
		}
		return overlaps
	})
	return moveTo(&s.Deny, &s.Allow)(name)
}

// load returns the policy file, if any, with the flags applied.
func (f *policyFlags) load() (*policy.Policy, error) {
	if len(f.files) > 1 {
		return nil, errors.New("--policy: give one file")
	}
	for _, file := range f.files {
		p, err := policy.Load(file)
		if err != nil {
			return nil, err
		}
		f.p = *p
	}
	for _, edit := range f.edits {
		if err := edit(); err != nil {
			return nil, err
		}
	}
	return &f.p, nil
}

func store(to *bool) func(bool) { return func(on bool) { *to = on } }

func text(to *string) func(string) error {
	return func(s string) error { *to = s; return nil }
}

func parsed(unmarshal func([]byte) error) func(string) error {
	return func(s string) error { return unmarshal([]byte(s)) }
}

func add(list *[]string) func(string) error { return moveTo(list) }

// moveTo adds an entry to list, and removes it from others, where it would
// contradict the flag.
func moveTo(list *[]string, others ...*[]string) func(string) error {
	return func(s string) error {
		for _, other := range others {
			*other = slices.DeleteFunc(*other, func(entry string) bool { return hostPath(entry) == hostPath(s) })
		}
		*list = append(*list, s)
		return nil
	}
}

// commas splits a flag's value at commas, and calls each for every item.
func commas(each func(string) error) func(string) error {
	return func(s string) error {
		for item := range strings.SplitSeq(s, ",") {
			item = strings.TrimSpace(item)
			if item == "" {
				return fmt.Errorf("%q has an empty item", s)
			}
			if err := each(item); err != nil {
				return err
			}
		}
		return nil
	}
}

func wholeNumber(s string) (int, error) {
	n, err := strconv.Atoi(s)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number", s)
	}
	return n, nil
}
