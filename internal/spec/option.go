package spec

// An Option identifies one of the library's settings, so that an error, a gap or
// a remedy can mention it. A message never spells a setting's name itself. It
// formats an Option, which then prints the name that its reader would type.
type Option struct {
	Go  string // in a Go program
	CLI string // for the sandbox command: a flag, or a key of a policy file
}

// The options that messages mention.
var (
	AllowCommits      = Option{"AllowCommits", "--commits"}
	AllowEgress       = Option{"AllowEgress", "--allow"}
	AllowSyscalls     = Option{"AllowSyscalls", "--allow-syscall"}
	AllowWrites       = Option{"AllowWrites", "--rw"}
	Disabled          = Option{"sandbox.Disabled()", "--disabled"}
	RaiseLimits       = Option{"RaiseLimits", "--memory, --cpus or --pids"}
	WithCgroup        = Option{"WithCgroup", "--memory, --cpus or --pids"}
	WithCommandLimits = Option{"WithCommandLimits", "--cpu-time, --stack, --file-size, --open-files or --max-output"}
	WithDiskLimit     = Option{"WithDiskLimit", "--disk"}
	WithDockerCompat  = Option{"WithDockerCompat", "--docker-compat"}
	WithEgressPolicy  = Option{"WithEgressPolicy", "--allow"}
	WithEnv           = Option{"WithEnv", "--env"}
	WithEventLog      = Option{"WithEventLog", "--events"}
	WithObserver      = Option{"WithObserver", "--events"}
	WithHidden        = Option{"WithHidden", "--hide"}
	WithHostNetwork   = Option{"WithHostNetwork", "--host-network"}
	WithHostScratch   = Option{"WithHostScratch", "--host-scratch"}
	WithLandlock      = Option{"WithLandlock", "landlock"}
	WithLogger        = Option{"WithLogger", "--verbose"}
	WithMount         = Option{"WithMount", "--mount or --tmpfs"}
	WithNamespaces    = Option{"WithNamespaces", "namespaces"}
	WithNetwork       = Option{"WithNetwork", "WithNetwork"}
	WithOutputLimit   = Option{"WithOutputLimit", "--output-limit"}
	WithOverlay       = Option{"WithOverlay", "--image"}
	WithPool          = Option{"WithPool", "pool"}
	WithReadOnly      = Option{"WithReadOnly", "--ro"}
	WithReadWrite     = Option{"WithReadWrite", "--rw"}
	WithStateDir      = Option{"WithStateDir", "--state-dir"}
	WithTimeout       = Option{"WithTimeout", "--timeout"}
	WithUnmasked      = Option{"WithUnmasked", "--unmask"}
	WithUser          = Option{"WithUser", "--user"}
	WithWorkspace     = Option{"WithWorkspace", "--workspace"}

	AddHost              = Option{"namespaces.AddHost", "--add-host"}
	CgroupCPUSet         = Option{"Limits.CPUSet", "--cpuset"}
	CgroupOOMKillOne     = Option{"Limits.OOMKillOne", "--oom-kill-one"}
	CgroupParent         = Option{"Limits.Parent", "--cgroup-parent"}
	EgressAllowAddrs     = Option{"AllowAddrs (--allow-addr)", "--allow-addr"}
	EgressHostPorts      = Option{"egress.Policy.HostPorts", "--host-port"}
	EgressHosts          = Option{"Hosts (--resolve)", "--resolve"}
	EgressUpstreamCA     = Option{"UpstreamCA (--upstream-ca)", "--upstream-ca"}
	LandlockMinABI       = Option{"WithLandlock", "landlock.min_abi = 1 in a policy file"}
	SessionDir           = Option{"OpenAt", "XDG_STATE_HOME"}
	VMMemory             = Option{"firecracker.Config.Memory", "vm.memory in a policy file"}
	WorkspaceAt          = Option{"rootfs.At", "workspace.at"}
	WorkspaceCommits     = Option{"rootfs.Commits", "--commits"}
	WorkspaceCopy        = Option{"rootfs.Copy", "--copy"}
	WorkspaceCopyOnWrite = Option{"rootfs.CopyOnWrite", "--cow"}
	WorkspaceInImage     = Option{"rootfs.InImage", "workspace.in_image"}
	WorkspaceWritableGit = Option{"rootfs.WritableGit", "--writable-git"}
)

// Optional is the option that lets a host leave l out.
func Optional(l Layer) Option {
	return Option{"sandbox.Optional(sandbox." + goName(l) + ")", "--optional " + string(l)}
}

// Without is the option that switches l off.
func Without(l Layer) Option {
	return Option{"sandbox.Without(sandbox." + goName(l) + ")", "--without " + string(l)}
}

// String is the option's name for this process's audience.
func (o Option) String() string {
	switch audience {
	case CommandLine:
		return o.CLI
	case Either:
		return o.Go + " (" + o.CLI + ")"
	}
	return o.Go
}
