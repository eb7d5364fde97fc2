package main

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

//go:embed driver.py
var driver []byte

// suite is one upstream test suite, named "go/PACKAGE" or "python/MODULE". The
// fields run and skip are regular expressions for test names.
type suite struct{ name, run, skip string }

// The slowest suites come first, so that they start first.
var suites = []suite{
	{name: "python/test_signal", skip: `StressTest|test_siginterrupt|test_itimer_(virtual|prof)`},
	{name: "python/test_subprocess", skip: `ProcessTestCaseNoPoll|test_no_leaking|test_leaking_fds_on_error`},
	{name: "python/test_socket", skip: `VSOCK|CAN|ISOTP|J1939|RDS|QIPCRTR|Bluetooth|TIPC|KernelCrypto|test_idna|test_host_resolution|test_sethostname|test_addressfamily_enum`},
	{name: "python/test_multiprocessing_fork", run: `WithProcessesTest(Process|Queue|Lock|Semaphore|Connection|SharedMemory|SharedCTypes|Heap|ListenerClient|PicklingConnections)\.`},
	{
		// Whole families of tests that use only loopback and Unix sockets.
		name: "go/net",
		run:  `^Test(Conn(And|Close)|File|Close|ListenerClose|PacketConn|ZeroByte|TCP|UDP|Unix|Splice|Sendfile|Buffers|Writev|Accept|Read|Write(To)?Timeout|WriteToUDP|RawConn|Interface|MultiPathTCP|CopyPipe|IPConnSpecific)`,
		skip: `WithCancel|TCPListenerName|UDPConnLocalName|TCPBig|Fluctuation|LargeFile`,
	},
	{name: "go/os"},
	{name: "go/os/exec"},
	{name: "go/os/signal", skip: `TestDetectNohup`},
	{name: "go/os/user"},
	{name: "go/syscall", skip: `TestUseCgroupFD`},
	{name: "go/time", skip: `TestLinkname`},
	{name: "go/io/fs"},
	{name: "go/path/filepath"},
	{name: "python/test_asyncio.test_events", run: `EPoll`},
	{name: "python/test_asyncio.test_subprocess", run: `Pidfd|Threaded`},
	{name: "python/test_asyncio.test_streams"},
	{name: "python/test_asyncio.test_unix_events"},
	{name: "python/test_asyncio.test_sendfile", run: `EPoll`},
	{name: "python/test_os"},
	{name: "python/test_posix"},
	{name: "python/test_shutil"},
	{name: "python/test_tempfile"},
	{name: "python/test_pathlib"},
	{name: "python/test_pty"},
	{name: "python/test_openpty"},
	{name: "python/test_fcntl"},
	{name: "python/test_mmap"},
	{name: "python/test_resource"},
	{name: "python/test_epoll"},
	{name: "python/test_pwd"},
	{name: "python/test_grp"},
}

func chosenSuites() ([]suite, error) {
	pattern, err := regexp.Compile(*only)
	if err != nil {
		return nil, fmt.Errorf("-run: %w", err)
	}
	chosen := slices.DeleteFunc(slices.Clone(suites), func(s suite) bool { return !pattern.MatchString(s.name) })
	if len(chosen) == 0 {
		return nil, errors.New("-run matches no suite")
	}
	return chosen, nil
}

func (s suite) binary(bin string) string {
	return filepath.Join(bin, strings.ReplaceAll(s.name, "/", "_")+".test")
}

func (s suite) build(bin string) error {
	if pkg, ok := strings.CutPrefix(s.name, "go/"); ok {
		cmd := exec.Command("go", "test", "-c", "-vet=off", "-o", s.binary(bin), pkg)
		cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
		return cmd.Run()
	}
	const find = `import importlib.util, sys; sys.exit(not importlib.util.find_spec("test.test_os"))`
	if err := exec.Command(*python, "-I", "-c", find).Run(); err != nil {
		return fmt.Errorf("%s lacks its test package (on Debian, libpython3.X-testsuite): %w", *python, err)
	}
	return os.WriteFile(filepath.Join(bin, "driver.py"), driver, 0o644)
}

// command returns the suite's command line, and its working directory if it needs a
// particular one.
func (s suite) command(bin, goroot string) (args []string, dir string) {
	run, skip := cmp.Or(s.run, "."), cmp.Or(s.skip, "^$")
	if pkg, ok := strings.CutPrefix(s.name, "go/"); ok {
		// Besides saving time, -test.short keeps Go's tests off the external network.
		return []string{s.binary(bin), "-test.short", "-test.v=test2json", "-test.run", run, "-test.skip", skip}, filepath.Join(goroot, "src", pkg)
	}
	return []string{*python, filepath.Join(bin, "driver.py"), strings.TrimPrefix(s.name, "python/"), run, skip}, ""
}

// narrowed returns the suite reduced to the given tests. It returns the whole suite
// if one of them cannot be selected by name.
func (s suite) narrowed(tests []string) suite {
	var names []string
	for _, name := range tests {
		if name == wholeSuite || strings.Contains(name, "(") { // a Python fixture, such as setUpClass(...)
			return s
		}
		name, _, _ = strings.Cut(name, "/")
		names = append(names, regexp.QuoteMeta(name))
	}
	s.run = `^(test\.)?(` + strings.Join(names, "|") + `)$`
	return s
}
