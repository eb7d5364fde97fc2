package policy

import (
	_ "embed" // for the schema

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/rootfs/oci"
)

// Version is the newest version of the format that this package reads.
const Version = 1

// The comments on the fields below are also the descriptions in the schema.
//
//go:generate go test -run TestSchemaIsCurrent -update
//go:embed schema.json
var schema string

// Schema returns the JSON Schema of a policy file.
func Schema() []byte { return []byte(schema) }

// Policy holds every setting of a sandbox. The zero value is the default sandbox.
type Policy struct {
	// The version of the format. A file must state it.
	Version int `toml:"version"`
	// Variables for the command: "KEY=VALUE" sets one, and "KEY" passes the caller's.
	Env []string `toml:"env"`
	// The user that the command runs as: "name", "uid", "name:group" or "uid:gid".
	User string `toml:"user"`
	// Give an image's root Docker's default capabilities, and let sudo, sshd, chroot and
	// ping work.
	DockerCompat bool `toml:"docker_compat"`
	// Whether the caller's language toolchains are visible. The default is true for
	// the sandbox command, and false for a Go program.
	Toolchains *bool `toml:"toolchains"`
	// Discard the toolchain caches that earlier runs of the sandbox command filled in this
	// workspace, and keep none. A Go program never keeps any.
	FreshCaches bool `toml:"fresh_caches"`
	// Report the paths that a command wanted and the policy withheld.
	Explain bool `toml:"explain"`
	// Layers to switch off.
	Without []sandbox.Layer `toml:"without"`
	// Layers to leave out where the host cannot enforce them.
	Optional []sandbox.Layer `toml:"optional"`
	// Run commands unconfined.
	Disabled bool `toml:"disabled"`
	// Obey SANDBOX_DISABLE and SANDBOX_SECCOMP_PROFILE.
	FromEnv bool `toml:"from_env"`
	// How many unused sandboxes to keep ready. The sandbox command ignores this.
	Pool int `toml:"pool"`
	// The directory for what sandboxes write to disk. The default is /var/tmp.
	StateDir string `toml:"state_dir"`
	// A file to which events are appended as JSON lines. It must lie where commands cannot
	// write. In a policy file, its name must end in ".jsonl".
	Events string `toml:"events"`

	Workspace  Workspace  `toml:"workspace"`
	Files      Files      `toml:"files"`
	Limits     Limits     `toml:"limits"`
	Network    Network    `toml:"network"`
	Image      Image      `toml:"image"`
	Seccomp    Seccomp    `toml:"seccomp"`
	Landlock   Landlock   `toml:"landlock"`
	Namespaces Namespaces `toml:"namespaces"`
	VM         VM         `toml:"vm"`

	file string // where Load found it, if that is a regular file
}

// Workspace is the writable working directory.
type Workspace struct {
	// A host directory. By default the sandbox command uses the current one, and a
	// Go program has no workspace.
	Path string `toml:"path"`
	// Have no workspace, whatever else this table says.
	None bool `toml:"none"`
	// Where the command sees it. The default is its host path, or /workspace with
	// an image or a microVM.
	At string `toml:"at"`
	// Keep writes out of the host directory.
	CopyOnWrite bool `toml:"copy_on_write"`
	// Keep writes out of the host directory with a private copy, which needs no
	// namespaces.
	Copy bool `toml:"copy"`
	// Let git write inside, and bring back commits and branches, but never hooks or
	// configuration.
	Commits bool `toml:"commits"`
	// When applying changes, merge edits to different lines of one file. A Go program
	// passes rootfs.Merge to Apply itself.
	Merge bool `toml:"merge"`
	// Let the command write to .git.
	WritableGit bool `toml:"writable_git"`
	// The path is a directory of the image, not of the host.
	InImage bool `toml:"in_image"`
}

// Files grants and hides host paths. The most specific entry wins.
type Files struct {
	// Paths that the command may read and execute.
	ReadOnly []string `toml:"read_only"`
	// Paths that the command may also write.
	ReadWrite []string `toml:"read_write"`
	// Paths that appear empty, or patterns such as "*.key" and "config/**/*.pem".
	Hidden []string `toml:"hidden"`
	// Paths such as ".env" that are hidden by default and should not be. This grants
	// no access by itself.
	Unmasked []string `toml:"unmasked"`
	// Without namespaces, share the host's /tmp and /dev/shm, show /proc, and let the
	// command make terminals.
	HostScratch bool `toml:"host_scratch"`
	// Host paths that the command sees at other paths.
	Mounts []Mount `toml:"mounts"`
	// Empty directories in memory.
	Tmpfs []Tmpfs `toml:"tmpfs"`
}

// Mount shows a host path at a chosen path.
type Mount struct {
	// A file or a directory of the host.
	Source string `toml:"source"`
	// The absolute path at which the command sees it.
	Target string `toml:"target"`
	// Keep the command from writing to it.
	ReadOnly bool `toml:"read_only"`
}

// Tmpfs is an empty directory in memory, to which every user can write.
type Tmpfs struct {
	// The absolute path at which the command sees it.
	Target string `toml:"target"`
	// How much it holds. It is required, and must be at least 4 KiB.
	Size Size `toml:"size"`
}

// Limits bounds what a command uses. Zero means the default, which is no limit
// unless one is stated.
type Limits struct {
	// Memory, swap included.
	Memory Size `toml:"memory"`
	// CPU time per unit of wall time.
	CPUs float64 `toml:"cpus"`
	// Processes and threads. The default is 4,096 where the host can enforce it.
	PIDs int `toml:"pids"`
	// The processors to run on, such as "2" or "0-3,8".
	CPUSet string `toml:"cpuset"`
	// At the memory limit, kill only the process that the kernel chose, and not the
	// whole command.
	OOMKillOne bool `toml:"oom_kill_one"`
	// An existing cgroup in which to create the sandbox's. The default is the caller's
	// own.
	CgroupParent string `toml:"cgroup_parent"`
	// The total size of writes that do not go straight to a writable host path.
	Disk Size `toml:"disk"`
	// How much of each captured stream is kept. The default is 1 MiB.
	Output Size `toml:"output"`
	// How long each command may run.
	Timeout Duration `toml:"timeout"`
	// The time between TERM and KILL. A Go program copies it to Cmd.Grace.
	Grace Duration `toml:"grace"`
	// The CPU time of each command, with all the processes that it starts.
	CPUTime Duration `toml:"cpu_time"`
	// The size to which each process's stack may grow. The default is the caller's own limit.
	Stack Size `toml:"stack"`
	// The size to which any one file may be written.
	FileSize Size `toml:"file_size"`
	// The descriptors of each process. The default is the caller's own limit.
	OpenFiles int `toml:"open_files"`
	// How much each command may print before it is killed.
	MaxOutput Size `toml:"max_output"`
}

// Network says what the command may reach. By default that is nothing.
type Network struct {
	// Share the host's whole network.
	Host bool `toml:"host"`
	// Hosts to allow: "example.com", "*.example.com" or "*", with an optional port.
	// "example.com/dist/*" allows one directory.
	Allow []string `toml:"allow"`
	// Package registries to allow: pypi, npm, go, crates, maven, rubygems, debian,
	// ubuntu, alpine or github.
	Presets []string `toml:"presets"`
	// Hosts to refuse, whatever allows them.
	Deny []string `toml:"deny"`
	// Private addresses and ranges that allowed names may resolve to.
	AllowAddrs []string `toml:"allow_addrs"`
	// TCP ports of the caller's localhost that the command may reach.
	HostPorts []int `toml:"host_ports"`
	// TCP ports inside to serve on the host: "PORT", "HOSTPORT:PORT" or "ADDR:HOSTPORT:PORT".
	// The default address is 127.0.0.1. A Go program calls Session.Forward itself.
	Publish []string `toml:"publish"`
	// Fixed IP addresses for host names.
	Resolve map[string]string `toml:"resolve"`
	// Entries for the sandbox's /etc/hosts, each as "NAME=ADDR". They open no route.
	AddHosts []string `toml:"add_hosts"`
	// PEM files of certificates to trust in addition to the system's.
	UpstreamCA []string `toml:"upstream_ca"`
	// The URL of an upstream proxy, or "direct". By default the caller's proxy
	// variables decide.
	Proxy string `toml:"proxy"`
	// Rules on methods and paths.
	Requests []RequestRule `toml:"requests"`
	// Credentials that the command can use but not read.
	Secrets []Secret `toml:"secrets"`
}

// RequestRule matches HTTP requests. If a host has any allowing rule, every request
// to it must match one.
type RequestRule struct {
	// A host pattern.
	Host string `toml:"host"`
	// Methods such as "GET". The default is any.
	Methods []string `toml:"methods"`
	// Patterns for the whole path, where "*" matches any text. The default is any.
	Paths []string `toml:"paths"`
	// Refuse the requests that match.
	Deny bool `toml:"deny"`
}

// Secret names a credential. Its value is never part of a policy.
type Secret struct {
	// The caller's environment variable that holds the credential. Inside the sandbox,
	// the variable holds a placeholder.
	Env string `toml:"env"`
	// The hosts that may receive it. A host that is not in the allow list is added to
	// it, for HTTPS.
	Hosts []string `toml:"hosts"`
	// The headers in which it is sent. The default is any.
	Headers []string `toml:"headers"`
	// The parameters of a query or a form in which it is sent too. The default is none.
	Params []string `toml:"params"`
	// How the placeholder starts, such as "xoxb-", for a client that checks its key.
	Prefix string `toml:"prefix"`
}

// Image is the root file system. By default it is the host's system directories.
type Image struct {
	// A registry reference, an archive, or a directory written with "./" or "/".
	Ref string `toml:"ref"`
	// The platform of the image, as linux/ARCH. The default is this machine's.
	Platform string `toml:"platform"`
	// When to contact the registry. The default is "missing".
	Pull oci.Pull `toml:"pull"`
	// The directory of unpacked images. The default is in the user's cache directory.
	Store string `toml:"store"`
	// The maximum total size of the unpacked files. The default is 128 GiB.
	MaxSize Size `toml:"max_size"`
	// The maximum number of entries to unpack. The default is 2,000,000.
	MaxEntries int `toml:"max_entries"`
}

// Seccomp is the system call filter.
type Seccomp struct {
	// A file in Docker's format, or "docker" for Docker's own default. The default
	// is the built-in allowlist.
	Profile string `toml:"profile"`
	// Calls to allow on top of the profile.
	Allow []string `toml:"allow"`
	// Calls to refuse, even if they are allowed here.
	Deny []string `toml:"deny"`
	// Compile with libseccomp, in a program built with -tags libseccomp.
	Libseccomp bool `toml:"libseccomp"`
}

// Landlock adds to the rules that the grants give.
type Landlock struct {
	// Further paths to read, without mounting them.
	ReadOnly []string `toml:"read_only"`
	// Further paths to write, without mounting them.
	ReadWrite []string `toml:"read_write"`
	// The only TCP ports to connect to. By default ports are not limited.
	ConnectTCP []uint16 `toml:"connect_tcp"`
	// The only TCP ports to bind. By default ports are not limited.
	BindTCP []uint16 `toml:"bind_tcp"`
	// The lowest Landlock ABI to accept. The default is 1.
	MinABI int `toml:"min_abi"`
}

// Namespaces adjusts the namespace layer.
type Namespaces struct {
	// The host name inside the sandbox. The default is "sandbox".
	Hostname string `toml:"hostname"`
	// The total size of the in-memory /tmp and home directory. The default is the disk
	// limit, or else a quarter of the host's memory.
	TempSize Size `toml:"temp_size"`
}

// VM runs each sandbox in a Firecracker microVM.
type VM struct {
	// A directory made by `sandbox vm build`. Without one there is no microVM.
	Bundle string `toml:"bundle"`
	// Processors. The default is 2.
	VCPUs int `toml:"vcpus"`
	// The guest's memory. The default is 2 GiB.
	Memory Size `toml:"memory"`
	// How a guest is started. The default is "file".
	Start firecracker.Start `toml:"start"`
	// How long a guest may take to boot or answer. The default is 30 seconds.
	Timeout Duration `toml:"timeout"`
	// The Firecracker program. The default is found on PATH.
	Firecracker string `toml:"firecracker"`
	// The jailer program. The default is found on PATH.
	Jailer string `toml:"jailer"`
	// The directory of snapshots. The default is in the user's cache directory.
	CacheDir string `toml:"cache_dir"`
}
