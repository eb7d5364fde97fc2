package seccomp

// defaultAllowed lists the calls that the default profile allows with any
// arguments. A call that a new table adds stays refused until it is put here.
const defaultAllowed = fileCalls + memoryCalls + processCalls + signalCalls + timeCalls + waitCalls + socketCalls + ipcCalls

const fileCalls = `
	access cachestat chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat faccessat2
	fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl fdatasync fgetxattr file_getattr
	file_setattr flistxattr flock fremovexattr fsetxattr fstat fstatfs fsync ftruncate futimesat getcwd getdents
	getdents64 getxattr getxattrat inotify_add_watch inotify_init inotify_init1 inotify_rm_watch io_cancel io_destroy
	io_getevents io_pgetevents io_setup io_submit lchown lgetxattr link linkat listmount listxattr listxattrat
	llistxattr lremovexattr lseek lsetxattr lstat mkdir mkdirat mknod mknodat name_to_handle_at newfstatat open openat
	openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlink readlinkat readv
	removexattr removexattrat rename renameat renameat2 rmdir sendfile setxattr setxattrat splice stat statfs statmount
	statx symlink symlinkat sync sync_file_range syncfs tee truncate umask unlink unlinkat utime utimensat utimes
	vmsplice write writev`

const memoryCalls = `
	brk get_mempolicy madvise map_shadow_stack mbind membarrier memfd_create memfd_secret mincore mlock mlock2 mlockall
	mmap mprotect mremap mseal msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect remap_file_pages
	set_mempolicy set_mempolicy_home_node`

const processCalls = `
	arch_prctl capget capset execve execveat exit exit_group fork get_robust_list get_thread_area getcpu getegid geteuid
	getgid getgroups getpgid getpgrp getpid getppid getpriority getrandom getresgid getresuid getrlimit getrusage getsid
	gettid getuid ioprio_get ioprio_set landlock_add_rule landlock_create_ruleset landlock_restrict_self
	lsm_get_self_attr lsm_list_modules pidfd_open prctl prlimit64 process_mrelease restart_syscall rseq rseq_slice_yield
	sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler
	sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield seccomp
	set_robust_list set_thread_area set_tid_address setfsgid setfsuid setgid setgroups setpgid setpriority setregid
	setresgid setresuid setreuid setrlimit setsid setuid sysinfo uname uprobe uretprobe vfork wait4 waitid`

const signalCalls = `
	kill pause pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend
	rt_sigtimedwait rt_tgsigqueueinfo sigaltstack signalfd signalfd4 tgkill tkill`

// Without CAP_SYS_TIME, adjtimex and clock_adjtime can only read the clock.
const timeCalls = `
	adjtimex alarm clock_adjtime clock_getres clock_gettime clock_nanosleep getitimer gettimeofday nanosleep setitimer
	time timer_create timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime
	timerfd_settime times`

const waitCalls = `
	epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 futex futex_requeue
	futex_wait futex_waitv futex_wake poll ppoll pselect6 select`

const socketCalls = `
	accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg sendmmsg sendmsg
	sendto setsockopt shutdown`

const ipcCalls = `
	mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd semctl semget
	semop semtimedop shmat shmctl shmdt shmget`

const uringCalls = "io_uring_setup io_uring_enter io_uring_register"

// Linux's values, spelt out because filters compile on every system.
const (
	afUnix    = 1
	afInet    = 2
	afInet6   = 10
	afNetlink = 16
	afVsock   = 40

	sockStream    = 1
	sockDgram     = 2
	sockSeqpacket = 5
	sockTypeMask  = 0xf
	sockNonblock  = 0x800
	sockCloexec   = 0x80000

	protoTCP     = 6
	protoUDP     = 17
	protoMPTCP   = 262
	netlinkRoute = 0
	netlinkDiag  = 4
	netlinkAudit = 9

	tiocsti   = 0x5412
	tioclinux = 0x541c

	cloneNewUser    = 0x10000000
	cloneNamespaces = 0x7e020080

	// PER_LINUX32, UNAME26 and ADDR_NO_RANDOMIZE, which debuggers and
	// sanitizers set.
	harmlessPersonality = 0x8 | 0x20000 | 0x40000
	queryPersonality    = low32
)

func defaultPolicy(a arch) *policy {
	p := newPolicy(a, refused(), absent())
	only := func(rules ...rule) call { return call{rules: rules, fallback: refused()} }

	p.set(defaultAllowed, call{fallback: allowed()})
	// clone3 takes its flags in memory, where a filter cannot check them. On ENOSYS,
	// libraries fall back to clone.
	p.set("clone3", call{fallback: absent()})
	p.set(uringCalls, call{fallback: verdict{action: actENOSYS, visibility: routine}})
	p.set("clone unshare", only(when(allowed(), masked(0, cloneNamespaces, 0))))
	p.set("personality", only(
		when(allowed(), masked(0, low32&^harmlessPersonality, 0)),
		when(allowed(), is(0, queryPersonality)),
	))
	// These two requests push input into a terminal, for the user's shell to run
	// later.
	p.set("ioctl", call{front: []rule{when(refused(), is(1, tiocsti, tioclinux))}, fallback: allowed()})
	p.set("socketpair", only(when(allowed(), is(0, afUnix))))

	// Go's listeners try MPTCP first, and su and useradd try the audit socket. They
	// all carry on if the kernel seems to lack the protocol.
	lacking := verdict{action: actEPROTONOSUPPORT, visibility: routine}
	inet := is(0, afInet, afInet6)
	p.set("socket", only(
		when(allowed(), is(0, afUnix)),
		when(allowed(), inet, masked(1, sockTypeMask, sockStream, sockDgram), is(2, 0, protoTCP, protoUDP)),
		when(allowed(), is(0, afNetlink), is(2, netlinkRoute)),
		when(lacking, inet, is(2, protoMPTCP)),
		when(lacking, is(0, afNetlink), is(2, netlinkAudit)),
	))
	return p
}

// allowListingSockets allows sock_diag(7), as ss uses it. It shows every socket of a network namespace.
func (p *policy) allowListingSockets() {
	for nr := range p.arch.numbers("socket") {
		c := &p.calls[nr]
		c.rules = append([]rule{when(allowed(), is(0, afNetlink), is(2, netlinkDiag))}, c.rules...)
	}
}

// allowDockerHabits allows chroot, and both kinds of socket that ping uses. The kernel still asks
// for a capability in the user namespace that owns the network, so a raw socket is never the host's.
func (p *policy) allowDockerHabits() {
	p.set("chroot", call{fallback: allowed()})
	for nr := range p.arch.numbers("socket") {
		c := &p.calls[nr]
		c.rules = append([]rule{when(allowed(), pings()...)}, c.rules...)
	}
}

func pings() []cond {
	return []cond{is(0, afInet, afInet6), masked(1, sockTypeMask, sockDgram, sockRaw), is(2, protoICMP, protoICMPv6)}
}
