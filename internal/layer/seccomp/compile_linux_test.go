package seccomp

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func optionSets() []Options {
	return []Options{
		{},
		{Notify: true, NoSetID: true},
		{Observe: true, ObserveExec: true, Sockets: SocketsNone, NoHostIPC: true, NoTruncate: true},
		{Sockets: SocketsTCP, Guest: true},
		{Notify: true, Sockets: SocketsInet, NoHostIPC: true, NoSetID: true, KeepCoreLimit: true},
	}
}

// matchesPolicy checks the instructions against the rules that the supervisor
// decides by.
func matchesPolicy(t testing.TB, prog *Program) {
	t.Helper()
	pol, m := prog.policy, interpret(t, prog.Bytes())
	try := func(audit, nr uint32, r role, a args) {
		if got, want := m.run(audit, nr, a), prog.kernelAction(pol.decide(audit, nr, &a), r); got != want {
			t.Fatalf("call %d%#x of ABI %#x: the program says %#x, its rules %#x", nr, a, audit, got, want)
		}
	}
	for nr := range uint32(tableEnd) {
		for _, a := range boundaries(&pol.calls[nr]) {
			try(pol.arch.audit, nr, prog.role[nr], a)
		}
	}
	for _, nr := range []uint32{tableEnd, tableEnd + 1, x32Bit - 1, x32Bit, x32Bit + 1, low32} {
		try(pol.arch.audit, nr, 0, args{})
	}
	try(unix.AUDIT_ARCH_I386, 1, 0, args{})
}

func TestProgramMatchesPolicy(t *testing.T) {
	testenv.Slow(t)
	eachArch(t, func(t *testing.T, a arch) {
		sets := optionSets()
		for _, o := range sets {
			o.Arch = a.name
			for _, p := range []spec.Profile{{}, Docker(), mustParse(t, allowAll)} {
				matchesPolicy(t, compile(t, p, o))
			}
		}
		longest := 0
		for seed := range seeds() {
			_, p, err := randomProfile(seed, true)
			if err != nil {
				t.Fatal(err)
			}
			o := sets[int(seed)%len(sets)]
			o.Arch = a.name
			prog := compile(t, p, o)
			matchesPolicy(t, prog)
			longest = max(longest, len(prog.Bytes())/instructionSize)
		}
		if longest < 2*maxSkip {
			t.Errorf("the longest program has %d instructions: long jumps went untested", longest)
		}
	})
}

// expect is one call's verdict.
type expect struct {
	name string
	args args
	want action
}

func verdicts(t *testing.T, p spec.Profile, o Options, cases []expect) {
	t.Helper()
	eachArch(t, func(t *testing.T, a arch) {
		o.Arch = a.name
		m := interpret(t, compile(t, p, o).Bytes())
		for _, c := range cases {
			if !known(c.name) {
				t.Fatalf("no call is named %s", c.name)
			}
			if nr, ok := a.number(c.name); ok {
				if got := m.run(a.audit, uint32(nr), c.args); got != c.want {
					t.Errorf("%s%#x: got %#x, want %#x", c.name, c.args, got, c.want)
				}
			}
		}
	})
}

const high = 1 << 32 // a bit that the kernel drops from an int

func TestDefault(t *testing.T) {
	cases := []expect{
		{"read", args{}, actAllow},
		{"clone3", args{}, actENOSYS},
		{"io_uring_setup", args{}, actENOSYS},
		{"clone", args{unix.CLONE_VM | unix.CLONE_THREAD | unix.CLONE_SIGHAND}, actAllow},
		{"unshare", args{unix.CLONE_FS}, actAllow},
		{"ioctl", args{0, unix.TCGETS}, actAllow},
		{"ioctl", args{0, unix.TIOCSTI}, actEPERM},
		{"ioctl", args{0, unix.TIOCSTI | high}, actEPERM},
		{"ioctl", args{0, unix.TIOCLINUX}, actEPERM},
		{"personality", args{0x40000}, actAllow},
		{"personality", args{all64}, actAllow},
		{"personality", args{0x400000}, actEPERM}, // READ_IMPLIES_EXEC
		{"socket", args{unix.AF_UNIX, unix.SOCK_DGRAM}, actAllow},
		{"socket", args{unix.AF_INET6, unix.SOCK_STREAM | unix.SOCK_CLOEXEC, unix.IPPROTO_TCP}, actAllow},
		{"socket", args{unix.AF_INET, unix.SOCK_DGRAM}, actAllow},
		{"socket", args{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE}, actAllow},
		{"socket", args{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER}, actEPERM},
		{"socket", args{unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_TCP}, actEPERM},
		{"socket", args{unix.AF_INET, unix.SOCK_SEQPACKET}, actEPERM},
		{"socket", args{unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_SCTP}, actEPERM},
		{"socket", args{unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_MPTCP}, actEPROTONOSUPPORT},
		{"socket", args{unix.AF_VSOCK, unix.SOCK_STREAM}, actEPERM},
		{"socket", args{unix.AF_ALG, unix.SOCK_SEQPACKET}, actEPERM},
		{"socketpair", args{unix.AF_TIPC, unix.SOCK_STREAM}, actEPERM},
	}
	for name := range strings.FieldsSeq(`ptrace process_vm_readv process_vm_writev process_madvise pidfd_getfd kcmp bpf
		perf_event_open userfaultfd add_key request_key keyctl mount umount2 pivot_root chroot fsopen fsmount fsconfig fspick
		move_mount open_tree open_tree_attr mount_setattr setns init_module finit_module delete_module kexec_load
		kexec_file_load reboot swapon syslog open_by_handle_at iopl ioperm modify_ldt settimeofday fanotify_init`) {
		cases = append(cases, expect{name, args{}, actEPERM})
	}
	for _, flag := range []uint64{unix.CLONE_NEWUSER, unix.CLONE_NEWNS, unix.CLONE_NEWPID, unix.CLONE_NEWNET,
		unix.CLONE_NEWIPC, unix.CLONE_NEWUTS, unix.CLONE_NEWCGROUP, unix.CLONE_NEWTIME} {
		cases = append(cases, expect{"clone", args{flag}, actEPERM}, expect{"unshare", args{flag}, actEPERM})
	}
	verdicts(t, spec.Profile{}, Options{}, cases)
}

func TestListsNameRealCalls(t *testing.T) {
	a, _ := archOf("amd64")
	for name := range strings.FieldsSeq(defaultAllowed + " " + ObservedCalls + " " + uringCalls + " " + unsupervisedCalls) {
		if _, ok := a.number(name); !ok {
			t.Errorf("no call is named %s", name)
		}
	}
}

func TestOtherABIsAreRefusedWhateverTheProfile(t *testing.T) {
	eachArch(t, func(t *testing.T, a arch) {
		for _, p := range []spec.Profile{{}, Docker(), mustParse(t, allowAll)} {
			m := interpret(t, compile(t, p, Options{Arch: a.name}).Bytes())
			for _, got := range []action{
				m.run(unix.AUDIT_ARCH_I386, 3, args{}), m.run(unix.AUDIT_ARCH_ARM, 3, args{}), m.run(a.audit, x32Bit|3, args{}),
			} {
				if got != actENOSYS {
					t.Errorf("%v: got %#x, want ENOSYS", p, got)
				}
			}
		}
	})
}

func TestCallsNewerThanTheTable(t *testing.T) {
	open := mustParse(t, allowAll)
	eachArch(t, func(t *testing.T, a arch) {
		for _, c := range []struct {
			p    spec.Profile
			o    Options
			want action
		}{
			{spec.Profile{}, Options{Notify: true}, actENOSYS},
			{Docker(), Options{}, actENOSYS},
			{open, Options{}, actAllow},
			{open, Options{NoSetID: true}, actENOSYS},
		} {
			c.o.Arch = a.name
			m := interpret(t, compile(t, c.p, c.o).Bytes())
			for _, nr := range []uint32{400, tableEnd} {
				if got := m.run(a.audit, nr, args{}); got != c.want {
					t.Errorf("%v, %+v, call %d: got %#x, want %#x", c.p, c.o, nr, got, c.want)
				}
			}
		}
	})
}

// Each guard is laid over a profile that allows everything.
func TestGuards(t *testing.T) {
	const inet, stream, dgram = unix.AF_INET, unix.SOCK_STREAM, unix.SOCK_DGRAM
	pairs := []expect{
		{"socketpair", args{unix.AF_UNIX, stream | unix.SOCK_CLOEXEC}, actAllow},
		{"socketpair", args{unix.AF_UNIX, unix.SOCK_SEQPACKET}, actAllow},
		{"socketpair", args{unix.AF_UNIX, dgram}, actEPERM},
		{"socketpair", args{unix.AF_UNIX, unix.SOCK_RAW}, actEPERM}, // the kernel takes it for a datagram
		{"socket", args{unix.AF_UNIX, stream}, actEPERM},
		{"socket", args{unix.AF_UNIX, stream | unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK}, actEPERM},
		{"socket", args{unix.AF_VSOCK, stream}, actEPERM},
		{"socket", args{inet, unix.SOCK_RAW}, actEPERM},
		{"io_uring_setup", args{}, actENOSYS},
	}
	for name, c := range map[string]struct {
		o     Options
		cases []expect
	}{
		"set-id": {Options{NoSetID: true}, []expect{
			{"chmod", args{0, 0o1777}, actAllow},
			{"chmod", args{0, 0o4755}, actEPERM},
			{"fchmod", args{0, 0o2755}, actEPERM},
			{"fchmodat", args{0, 0, 0o4755}, actEPERM},
			{"fchmodat2", args{0, 0, 0o4755}, actEPERM},
			{"creat", args{0, 0o4755}, actEPERM},
			{"mknod", args{0, unix.S_IFREG | 0o4755}, actEPERM},
			{"mknodat", args{0, 0, unix.S_IFREG | 0o2755}, actEPERM},
			{"open", args{0, unix.O_CREAT, 0o4755}, actEPERM},
			{"openat", args{0, 0, unix.O_CREAT, 0o4755}, actEPERM},
			{"openat", args{0, 0, unix.O_TMPFILE, 0o4755}, actEPERM},
			{"openat", args{0, 0, unix.O_CREAT, 0o755}, actAllow},
			{"openat", args{0, 0, unix.O_RDONLY, all64}, actAllow},
			{"openat2", args{}, actENOSYS},
			{"io_uring_enter", args{}, actENOSYS},
			{"fsetxattr", args{}, actEOPNOTSUPP},
		}},
		"truncate": {Options{NoTruncate: true}, []expect{
			{"truncate", args{}, actEPERM},
			{"ftruncate", args{}, actAllow},
			{"creat", args{}, actAllow},
			{"open", args{0, unix.O_RDONLY | unix.O_TRUNC}, actEPERM},
			{"open", args{0, unix.O_ACCMODE | unix.O_TRUNC}, actEPERM},
			{"open", args{0, unix.O_RDWR | unix.O_TRUNC}, actAllow},
			{"openat", args{0, 0, unix.O_RDONLY | unix.O_CREAT | unix.O_TRUNC | high}, actEPERM},
			{"openat", args{0, 0, unix.O_ACCMODE | unix.O_TRUNC}, actEPERM},
			{"openat", args{0, 0, unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC}, actAllow},
			{"openat", args{0, 0, unix.O_RDONLY}, actAllow},
			{"open_by_handle_at", args{0, 0, unix.O_TRUNC}, actEPERM},
			{"openat2", args{}, actENOSYS},
			{"io_uring_setup", args{}, actENOSYS},
		}},
		"core limit": {Options{KeepCoreLimit: true, NoHostIPC: true}, []expect{
			{"setrlimit", args{unix.RLIMIT_CORE | high}, actErrno},
			{"setrlimit", args{unix.RLIMIT_NOFILE}, actAllow},
			{"prlimit64", args{0, unix.RLIMIT_CORE, high}, actErrno},
			{"prlimit64", args{7, unix.RLIMIT_CORE, 1}, actErrno},
			{"prlimit64", args{0, unix.RLIMIT_CORE, 1, 1}, actEPERM},
			{"prlimit64", args{0, unix.RLIMIT_CORE, 0, 1}, actAllow},
			{"prlimit64", args{0, unix.RLIMIT_NOFILE, 1, 1}, actAllow},
		}},
		"no sockets": {Options{Sockets: SocketsNone}, append(slices.Clone(pairs), expect{"socket", args{inet, stream}, actEPERM})},
		"TCP": {Options{Sockets: SocketsTCP}, slices.Concat(pairs, []expect{
			{"socket", args{inet, stream}, actAllow},
			{"socket", args{unix.AF_INET6, stream | unix.SOCK_NONBLOCK, unix.IPPROTO_TCP}, actAllow},
			{"socket", args{inet, stream, unix.IPPROTO_MPTCP}, actEPROTONOSUPPORT},
			{"socket", args{inet, stream, unix.IPPROTO_SCTP}, actEPERM},
			{"socket", args{inet, dgram}, actEPERM},
			{"socket", args{unix.AF_NETLINK, unix.SOCK_RAW}, actEPERM},
			{"listen", args{}, actEPERM},
			{"sendto", args{}, actAllow},
			{"sendto", args{3: unix.MSG_FASTOPEN}, actEPERM},
			{"sendmsg", args{2: unix.MSG_FASTOPEN}, actEPERM},
			{"sendmmsg", args{3: unix.MSG_FASTOPEN}, actEPERM},
		})},
		"internet": {Options{Sockets: SocketsInet}, slices.Concat(pairs, []expect{
			{"socket", args{inet, stream}, actAllow},
			{"socket", args{inet, dgram, unix.IPPROTO_UDP}, actAllow},
			{"socket", args{inet, dgram, unix.IPPROTO_ICMP}, actEPERM},
			{"socket", args{unix.AF_NETLINK, unix.SOCK_RAW}, actAllow},
			{"socket", args{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_XFRM}, actEPERM}, // the number of TCP
			{"listen", args{}, actAllow},
		})},
		"guest": {Options{Guest: true}, []expect{
			{"socket", args{unix.AF_VSOCK, stream}, actEPERM},
			{"socket", args{unix.AF_VSOCK | high, stream}, actEPERM},
			{"socket", args{unix.AF_PACKET, dgram}, actAllow},
			{"io_uring_setup", args{}, actENOSYS},
		}},
		"host IPC": {Options{NoHostIPC: true}, []expect{
			{"shmget", args{}, actEPERM},
			{"semop", args{}, actEPERM},
			{"msgrcv", args{}, actEPERM},
			{"mq_open", args{}, actEPERM},
			{"prlimit64", args{0, 0, 1}, actAllow},
			{"prlimit64", args{7, 0, 0, 1}, actAllow},
			{"prlimit64", args{7, 0, high}, actEPERM},
			{"setpriority", args{unix.PRIO_PROCESS, 0, 5}, actAllow},
			{"setpriority", args{unix.PRIO_PROCESS, 7}, actEPERM},
			{"setpriority", args{unix.PRIO_USER, 0}, actEPERM},
			{"ioprio_set", args{1, 0}, actAllow},
			{"ioprio_set", args{3, 0}, actEPERM},
			{"sched_setaffinity", args{}, actAllow},
			{"sched_setscheduler", args{7}, actEPERM},
		}},
	} {
		t.Run(name, func(t *testing.T) { verdicts(t, mustParse(t, allowAll), c.o, c.cases) })
	}
}

func TestAttributesAreGuardedOnlyWithUserNamespaces(t *testing.T) {
	for _, p := range []spec.Profile{{}, Docker()} {
		verdicts(t, p, Options{NoSetID: true}, []expect{{"setxattr", args{}, actAllow}})
		for _, name := range []string{"unshare", "clone", "clone3"} {
			verdicts(t, p.Allow(name), Options{NoSetID: true}, []expect{{"setxattr", args{}, actEOPNOTSUPP}})
		}
	}
}

func TestWhatIsNotified(t *testing.T) {
	p := spec.Profile{}.Deny("execveat", "exit", "exit_group", "rmdir")
	always := []expect{
		{"ptrace", args{}, actNotify},
		{"rmdir", args{}, actNotify},
		{"read", args{}, actAllow},
		{"clone3", args{}, actENOSYS},
		{"execve", args{}, actAllow},
		{"execveat", args{}, actEPERM},
		{"exit", args{}, actEPERM},
		{"exit_group", args{}, actEPERM},
		{"seccomp", args{unix.SECCOMP_SET_MODE_FILTER}, actAllow},
		{"seccomp", args{unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER}, actEBUSY},
	}
	verdicts(t, p, Options{Notify: true}, slices.Concat(always, []expect{
		{"openat", args{}, actAllow}, {"io_uring_setup", args{}, actENOSYS},
	}))
	verdicts(t, p, Options{Observe: true}, slices.Concat(always, []expect{
		{"openat", args{}, actNotify}, {"io_uring_setup", args{}, actNotify},
	}))
	verdicts(t, p, Options{Observe: true, ObserveExec: true}, []expect{
		{"execve", args{}, actNotify}, {"execve", args{5: FirstExec}, actAllow},
	})
}

func TestDefaultIsShort(t *testing.T) {
	eachArch(t, func(t *testing.T, a arch) {
		prog := compile(t, spec.Profile{}, Options{Arch: a.name, Notify: true, NoSetID: true})
		if n := len(prog.Bytes()) / instructionSize; n > 130 {
			t.Errorf("%d instructions, and every command pays for loading them", n)
		}
	})
}

func TestCompileErrors(t *testing.T) {
	var rules []string
	for i := range 1500 {
		rules = append(rules, fmt.Sprintf(`{"name": "read", "action": "SCMP_ACT_ERRNO", "args": [
			{"index": 0, "op": "SCMP_CMP_EQ", "value": %d}, {"index": 1, "op": "SCMP_CMP_GT", "value": %[1]d}]}`, i))
	}
	long := mustParse(t, `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [`+strings.Join(rules, ",")+`]}`)
	for want, p := range map[string]spec.Profile{
		`unknown system call "ptrcae"`: spec.Profile{}.Allow("ptrcae"),
		`unknown system call ""`:       Docker().Deny(""),
		"refuses execve":               spec.Profile{}.Deny("execve"),
		"the kernel takes 4096":        long,
	} {
		if _, err := Compile(p, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := Compile(spec.Profile{}, Options{Arch: "riscv64"}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("riscv64: got %v, want ErrUnsupported", err)
	}
}

func BenchmarkCompile(b *testing.B) {
	for name, p := range map[string]spec.Profile{"default": {}, "docker": Docker()} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				compile(b, p, Options{Notify: true, NoSetID: true})
			}
		})
	}
}
