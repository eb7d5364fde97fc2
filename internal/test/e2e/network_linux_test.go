package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/firecracker"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/namespaces"
	"github.com/sandbox/sandbox/rootfs"
)

func init() {
	// "greet WORD ADDRESS..." answers each client with the word, over TCP and UDP. It adds
	// "-local" for a client on loopback.
	roles["greet"] = func(args []string) error {
		greeting := func(from net.Addr) []byte {
			if strings.HasPrefix(from.String(), "127.") {
				return []byte(args[0] + "-local")
			}
			return []byte(args[0])
		}
		failed := make(chan error)
		for _, address := range args[1:] {
			l, errTCP := net.Listen("tcp", address)
			u, errUDP := net.ListenPacket("udp", address)
			if err := errors.Join(errTCP, errUDP); err != nil {
				return err
			}
			go func() {
				conn, err := l.Accept()
				for ; err == nil; conn, err = l.Accept() {
					_, _ = conn.Write(greeting(conn.RemoteAddr()))
					conn.Close()
				}
				failed <- err
			}()
			go func() {
				_, from, err := u.ReadFrom(make([]byte, 1))
				for ; err == nil; _, from, err = u.ReadFrom(make([]byte, 1)) {
					_, _ = u.WriteTo(greeting(from), from)
				}
				failed <- err
			}()
		}
		fmt.Println("ready")
		return <-failed
	}
	// "visit [udp/]HOST:PORT..." prints what each says, or why it cannot be reached. For a
	// bare host it prints the address.
	roles["visit"] = func(args []string) error {
		for _, address := range args {
			answer, err := visit(address)
			if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
				answer = "unknown"
			} else if errors.Is(err, syscall.ECONNREFUSED) {
				answer = "refused"
			} else if err != nil {
				return err
			}
			fmt.Print(answer, " ")
		}
		return nil
	}
}

func visit(address string) (string, error) {
	if !strings.Contains(address, ":") {
		addrs, err := net.LookupHost(address)
		return strings.Join(addrs, ","), err
	}
	network := "tcp"
	if rest, ok := strings.CutPrefix(address, "udp/"); ok {
		network, address = "udp", rest
	}
	conn, err := net.DialTimeout(network, address, patience/2)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience / 2))
	if network == "udp" {
		_, _ = conn.Write([]byte{0})
	}
	answer := make([]byte, 100)
	n, err := conn.Read(answer)
	return string(answer[:n]), err
}

func newMember(t *testing.T, opts ...sandbox.Option) *sandbox.Sandbox {
	t.Helper()
	return newSandbox(t, append(opts, withSelf())...)
}

// greeter opens a session with a server in it.
func greeter(t *testing.T, sb *sandbox.Sandbox, word string, addresses ...string) *sandbox.Session {
	t.Helper()
	s := openSession(t, sb)
	startReady(t.Context(), t, s, role("greet", append([]string{word}, addresses...)...))
	return s
}

func wantVisits(t *testing.T, r sandbox.Runner, want string, addresses ...string) *sandbox.Result {
	t.Helper()
	res := runCmd(t, r, role("visit", addresses...))
	if got := strings.TrimSpace(string(res.Stdout)); got != want {
		t.Errorf("visit %q\n got %q\nwant %q\n%s", addresses, got, want, res.Stderr)
	}
	return res
}

func addressOf(t *testing.T, r sandbox.Runner, name string) string {
	t.Helper()
	addr := strings.TrimSpace(string(runCmd(t, r, role("visit", name)).Stdout))
	if net.ParseIP(addr) == nil {
		t.Fatalf("the address of %s is %q", name, addr)
	}
	return addr
}

func wantDeniedHosts(t *testing.T, res *sandbox.Result, want ...string) {
	t.Helper()
	var got []string
	for _, d := range res.Denials {
		if d.Kind == sandbox.DeniedHost {
			got = append(got, d.Name)
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Errorf("denied %q, want %q: %v", got, want, res.Denials)
	}
}

func TestNetworkReachesOnlyOfferedPorts(t *testing.T) {
	n, named := sandbox.NewNetwork(), sandbox.WithNamespaces(namespaces.Hostname("db"))
	db := greeter(t, newMember(t, sandbox.WithNetwork(n, "DB", 80, 81, 82, 83), named), "db", ":80", "localhost:81", "db:82", ":90", "localhost:91")
	// A client's own server must neither get its connections nor lose its port.
	app := greeter(t, newMember(t, sandbox.WithNetwork(n, "app")), "app", ":80", ":90")

	res := wantVisits(t, app, "db db db-local db db db-local refused", "db:80", "Db.:80", "db:81", "db:82", "udp/db:80", "udp/db:81", "db:83")
	wantDeniedHosts(t, res)
	wantVisits(t, db, "db db-local", "db:90", "localhost:91")
	res = wantVisits(t, app, "refused refused refused unknown unknown", "db:90", "db:91", "udp/db:90", "cache:80", "outside.test:80")
	wantDeniedHosts(t, res, "cache", "db:90", "db:91")
	wantDeniedHosts(t, wantVisits(t, db, "refused", "app:80"), "app:80")

	// Neither of these offers a port, so they have no link.
	other := greeter(t, newMember(t, sandbox.WithNetwork(n, "other")), "other", ":80")
	wantDeniedHosts(t, wantVisits(t, other, "db refused", "db:80", "app:80"), "app:80")
}

func TestNetworksNeverMeet(t *testing.T) {
	a, b := sandbox.NewNetwork(), sandbox.NewNetwork()
	greeter(t, newMember(t, sandbox.WithNetwork(a, "db", 80)), "a", ":80")
	greeter(t, newMember(t, sandbox.WithNetwork(b, "db", 80)), "b", ":80")
	// This one is on both, with other ports on each.
	both := greeter(t, newMember(t, sandbox.WithNetwork(a, "front", 80), sandbox.WithNetwork(b, "back", 81)), "both", ":80", ":81")
	onA, onB := newMember(t, sandbox.WithNetwork(a, "app")), newMember(t, sandbox.WithNetwork(b, "app"))
	dbA, dbB, back := addressOf(t, onA, "db")+":80", addressOf(t, onB, "db")+":80", addressOf(t, onB, "back")+":81"

	wantVisits(t, both, "a a b", "db:80", dbA, dbB)
	wantVisits(t, onA, "a a refused both refused unknown refused", "db:80", dbA, dbB, "front:80", "front:81", "back:81", back)
	wantVisits(t, onB, "b refused b both refused unknown both", "db:80", dbA, dbB, "back:81", "back:80", "front:80", back)
	if res := runCmd(t, newMember(t), role("visit", dbA)); !strings.Contains(string(res.Stdout), syscall.ENETUNREACH.Error()) {
		t.Errorf("a sandbox on no network got %q", res.Stdout)
	}
}

func TestNetworkOpensNothingOnTheHost(t *testing.T) {
	testenv.Heavy(t)
	l, port := listenLocally(t)
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_, _ = io.WriteString(conn, "host")
			conn.Close()
		}
	}()
	free, _ := listenLocally(t)
	offered := free.Addr().(*net.TCPAddr).AddrPort()
	free.Close()
	n := sandbox.NewNetwork()
	withHostPort := sandbox.WithEgressPolicy(egress.Policy{HostPorts: []int{l.Addr().(*net.TCPAddr).Port}})
	db := greeter(t, newMember(t, sandbox.WithNetwork(n, "db", offered.Port()), withHostPort), "db", fmt.Sprint(":", offered.Port()))

	wantVisits(t, db, "host", "127.0.0.1:"+port)
	wantVisits(t, newMember(t, sandbox.WithNetwork(n, "app")), "db refused refused", fmt.Sprint("db:", offered.Port()), "db:"+port, "127.0.0.1:"+port)
	if answer, err := visit(offered.String()); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("the host's own port gave %q, %v", answer, err)
	}
}

func TestNetworkBesideAnEgressPolicy(t *testing.T) {
	testenv.Heavy(t)
	w := egressWorld(t)
	port := w.TCP(func(conn net.Conn) { _, _ = io.WriteString(conn, "outside") })
	for _, anyPort := range []bool{false, true} {
		n, p := sandbox.NewNetwork(), w.Policy("ok.test:"+port)
		if anyPort {
			p.AskAnyPort, p.Ask = true, func(context.Context, string, int) bool { return false }
		}
		greeter(t, newMember(t, sandbox.WithNetwork(n, "db", 80, 81), sandbox.WithEgressPolicy(p)), "db", ":80", "localhost:81")
		app := newMember(t, sandbox.WithNetwork(n, "app"), sandbox.WithEgressPolicy(p))
		wantDeniedHosts(t, wantVisits(t, app, "db db-local outside refused", "db:80", "db:81", "ok.test:"+port, "db:82"), "db:82")
		wantVisits(t, newMember(t, sandbox.WithNetwork(n, "offline")), "db unknown", "db:80", "ok.test:"+port)
		if anyPort {
			continue
		}
		res := wantVisits(t, app, "unknown", "cache:80")
		if wantDeniedHosts(t, res, "cache"); len(res.Denials) == 1 && res.Denials[0].Option != "" {
			t.Errorf("no rule leads to a member, but the advice is %s", res.Denials[0].Option)
		}
	}
}

func TestNetworkServerComesAndGoes(t *testing.T) {
	testenv.Heavy(t)
	n := sandbox.NewNetwork()
	app := openSession(t, newMember(t, sandbox.WithNetwork(n, "app")))
	wantVisits(t, app, "unknown", "db:80")
	sb := newMember(t, sandbox.WithNetwork(n, "db", 80), sandbox.WithPool(1))
	cached := addressOf(t, app, "db") + ":80"
	for _, word := range []string{"one", "two"} {
		wantDeniedHosts(t, wantVisits(t, app, "refused", "db:80"))
		db := greeter(t, sb, word, ":80")
		wantVisits(t, app, word+" "+word, "db:80", cached)
		mustDo(t, db.Close())
	}
	mustDo(t, sb.Close())
	wantVisits(t, app, "unknown refused", "db:80", cached)
	eventually(t, "the links are gone", func() bool { return !strings.Contains(output(t, app, "cat /proc/net/dev"), "eth") })
}

func TestNetworkNameLeadsToTheOldestSession(t *testing.T) {
	testenv.Heavy(t)
	n := sandbox.NewNetwork()
	sb, app := newMember(t, sandbox.WithNetwork(n, "db", 80)), newMember(t, sandbox.WithNetwork(n, "app"))
	first := greeter(t, sb, "first", ":80")
	greeter(t, sb, "second", ":80")
	clients := map[string]func(*testing.T){}
	for i, r := range []sandbox.Runner{sb, app, app, app} {
		clients[fmt.Sprint(i)] = func(t *testing.T) { wantVisits(t, r, "first", "db:80") }
	}
	testbox.Together(t, clients)
	mustDo(t, first.Close())
	wantVisits(t, app, "second", "db:80")
}

func TestNetworkAcrossCheckpoints(t *testing.T) {
	testenv.Heavy(t)
	n := sandbox.NewNetwork()
	open := func(name string, ports ...uint16) (*sandbox.Sandbox, *sandbox.Session) {
		sb := newMember(t, sandbox.WithNetwork(n, name, ports...), sandbox.WithWorkspace(t.TempDir(), rootfs.CopyOnWrite()))
		return sb, openSession(t, sb)
	}
	checkpoint := func(s *sandbox.Session) *sandbox.Checkpoint {
		output(t, s, "echo >>changed")
		cp, err := s.Checkpoint(t.Context())
		mustDo(t, err)
		t.Cleanup(func() { cp.Close() })
		return cp
	}
	_, db := open("db", 80)
	sb, app := open("app")
	cached, idle := addressOf(t, app, "db")+":80", checkpoint(db)
	startReady(t.Context(), t, db, role("greet", "one", ":80"))
	checkpoint(db)
	fork, err := sb.Resume(t.Context(), checkpoint(app))
	mustDo(t, err)
	wantVisits(t, app, "one one", "db:80", cached)
	wantVisits(t, fork, "one", "db:80")

	mustDo(t, db.Restore(t.Context(), idle))
	wantVisits(t, app, "refused", "db:80")
	startReady(t.Context(), t, db, role("greet", "two", ":80"))
	wantVisits(t, app, "two two", "db:80", cached)
}

func TestNetworkDeliversWhatAClosedSandboxSent(t *testing.T) {
	testenv.Program(t, "bash")
	n := sandbox.NewNetwork()
	db := openSession(t, newMember(t, sandbox.WithNetwork(n, "db", 80)))
	cmd := role("count", ":80")
	input, proceed := io.Pipe()
	cmd.Stdin = input
	_, next := startReady(t.Context(), t, db, cmd)
	app := newSandbox(t, sandbox.WithNetwork(n, "app"))
	output(t, app, "head -c 500000 /dev/zero >/dev/tcp/db/80")
	mustDo(t, app.Close())
	proceed.Close()
	if got := next(); got != "500000 <nil>" {
		t.Errorf("the server got %s", got)
	}
}

// "count ADDRESS" reads nothing from its client until its own input has ended.
func init() {
	roles["count"] = func(args []string) error {
		l, err := net.Listen("tcp", args[0])
		if err != nil {
			return err
		}
		fmt.Println("ready")
		_, _ = io.Copy(io.Discard, os.Stdin)
		conn, err := l.Accept()
		if err == nil {
			_ = conn.SetDeadline(time.Now().Add(patience))
			fmt.Println(io.Copy(io.Discard, conn))
		}
		return err
	}
}

func TestNetworkBetweenImages(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	it.EachCaller(t, func(t *testing.T) {
		img, _ := pulledImage(t, v1.Config{})
		n := sandbox.NewNetwork()
		compat := sandbox.WithDockerCompat()
		web := openSession(t, newSandbox(t, sandbox.WithOverlay(img), compat, sandbox.WithNetwork(n, "web", 80)))
		output(t, web, "mkdir /srv && echo hello >/srv/index.html && busybox httpd -p 80 -h /srv")
		wantOutput(t, newSandbox(t, sandbox.WithOverlay(img), sandbox.WithNetwork(n, "app")), "hello", "busybox wget -qO- http://web/")
		app := openSession(t, newSandbox(t, sandbox.WithOverlay(img), compat, sandbox.WithNetwork(n, "app")))
		wantOutput(t, app, "hello", "busybox ping -c1 web >/dev/null && busybox wget -qO- http://web/")
		wantRefused(t, app, "busybox ip link set eth0 down")
	})
}

func TestNetworkOfAContainersRoot(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	eachContainer(t, func(t *testing.T) {
		n, workspace := sandbox.NewNetwork(), sandbox.WithWorkspace(imageWorkspace(t, "1234:1234"))
		greeter(t, newMember(t, workspace, sandbox.WithNetwork(n, "db", 80)), "db", ":80", ":81")
		wantVisits(t, newMember(t, workspace, sandbox.WithNetwork(n, "app")), "db refused", "db:80", "db:81")
	})
}

func TestNetworksOfParallelTasks(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	tasks := map[string]func(*testing.T){}
	for i := range 16 {
		word := fmt.Sprint("task", i)
		tasks[word] = func(t *testing.T) {
			n := sandbox.NewNetwork()
			greeter(t, newMember(t, sandbox.WithNetwork(n, "db", 80)), word, ":80")
			wantVisits(t, newMember(t, sandbox.WithNetwork(n, "app")), word, "db:80")
		}
	}
	sockets := func() int {
		links, _ := filepath.Glob("/proc/self/fd/*")
		return len(slices.DeleteFunc(links, func(link string) bool {
			target, _ := os.Readlink(link)
			return !strings.HasPrefix(target, "socket:") && !strings.HasPrefix(target, "net:")
		}))
	}
	before := sockets()
	t.Run("all", func(t *testing.T) { testbox.Together(t, tasks) })
	if left := sockets() - before; left > 0 {
		t.Errorf("%d sockets or namespaces are still open", left)
	}
}

func TestNetworkMistakes(t *testing.T) {
	testenv.Heavy(t)
	n := sandbox.NewNetwork()
	join := sandbox.WithNetwork(n, "db", 80)
	for name, opt := range map[string]sandbox.Option{
		"twice": sandbox.WithNetwork(n, "other"), "host network": sandbox.WithHostNetwork(), "disabled": sandbox.Disabled(),
		"no namespaces": sandbox.Without(sandbox.Namespaces), "microVM": sandbox.WithMicroVM(firecracker.Config{Bundle: t.TempDir()}),
		"a host port":   sandbox.WithEgressPolicy(egress.Policy{HostPorts: []int{80}}),
		"the host name": sandbox.WithNetwork(sandbox.NewNetwork(), "Sandbox"),
	} {
		if _, err := sandbox.New(join, opt); !errors.Is(err, sandbox.ErrConflict) || !strings.Contains(err.Error(), "WithNetwork") {
			t.Errorf("%s: %v", name, err)
		}
	}
	ports := make([]uint16, 1025)
	for i := range ports {
		ports[i] = uint16(i + 1)
	}
	bad := []sandbox.Option{sandbox.WithNetwork(nil, "db"), sandbox.WithNetwork(n, "db", 0), sandbox.WithNetwork(n, "db", ports...)}
	for _, name := range []string{"", "a b", "db:80", "a\nb", "10.0.0.1", "123", "localhost", "a.localhost", egress.HostName, strings.Repeat("x", 64)} {
		bad = append(bad, sandbox.WithNetwork(n, name))
	}
	for i, opt := range bad {
		if _, err := sandbox.New(opt); err == nil || !strings.Contains(err.Error(), "WithNetwork") {
			t.Errorf("case %d: %v", i, err)
		}
	}

	// The limits themselves work.
	most := []sandbox.Option{sandbox.WithNetwork(n, "my_db.test", ports[:1024]...)}
	for range 31 {
		most = append(most, sandbox.WithNetwork(sandbox.NewNetwork(), "db"))
	}
	greeter(t, newMember(t, most...), "db", ":1024")
	wantVisits(t, newMember(t, sandbox.WithNetwork(n, "app")), "db", "my_db.test:1024")
	if _, err := sandbox.New(append(most, sandbox.WithNetwork(sandbox.NewNetwork(), "db"))...); err == nil {
		t.Error("a sandbox joined 33 networks")
	}
}
