package e2e

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func init() {
	roles["https-get"] = func(args []string) error {
		res, err := http.Get(args[0])
		if err != nil {
			return err
		}
		defer res.Body.Close()
		return res.Write(os.Stdout)
	}
}

// Each client runs with no variable, against a host whose TLS the gateway intercepts.
func TestEgressSystemTrustStore(t *testing.T) {
	testenv.Slow(t)
	const bundle = "/etc/ssl/certs/ca-certificates.crt"
	before := testbox.HostFile(bundle)
	if before == "" {
		testenv.Lacks(t, "ca-certificates", "the host has no "+bundle)
	}
	w, seen := egressWorld(t), new(egressLog)
	port := w.HTTPS(seen)
	b := newEgressBox(t, egressBind(w.Policy("opened.test:"+port), "opened.test"), withSelf())
	url := "https://opened.test:" + port
	const bare = `bare() { env -i PATH="$PATH" HOME="$HOME" "$@"; }; cd; `
	for name, c := range map[string]struct {
		need, script string
		heavy        bool
	}{
		"curl":             {"curl", `bare curl -fsS $URL`, false},
		"Go":               {"env", `bare ` + roleVar + `=https-get "$SELF" $URL`, false},
		"hashed directory": {"/usr/bin/openssl", `bare /usr/bin/openssl s_client -no-CAfile -no-CAstore -verify_return_error -connect ${URL#*//} </dev/null && echo hello`, true},
		"wget":             {"wget", `bare wget -qO- --header "X-Key: $TOKEN" $URL/wget`, true},
		"Python":           {"python3", `bare python3 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read())' $URL`, true},
		"git":              {"git", `bare git ls-remote $URL/git; echo hello`, true},
		"Node":             {"node", `bare node --use-openssl-ca -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log)' $URL`, true},
		"Maven": {"mvn", `echo "<project><modelVersion>4.0.0</modelVersion><artifactId>b</artifactId>
			<parent><groupId>a</groupId><artifactId>a</artifactId><version>1</version></parent>
			<repositories><repository><id>central</id><url>$URL/Maven</url></repository></repositories></project>" >pom.xml
			bare mvn -B -q -Dmaven.repo.local=repo validate; echo hello`, true},
	} {
		t.Run(name, func(t *testing.T) {
			if c.heavy {
				testenv.Heavy(t)
			}
			b := egressBox{t, b.Sandbox}
			b.need(c.need, "command -v "+c.need)
			res := b.works(bare+c.script, "hello", "URL="+url, "SELF="+self())
			if (name == "git" || name == "Maven") && !strings.Contains(seen.String(), " /"+name+"/") {
				t.Errorf("no request arrived: %s", res.Stdout)
			}
			if name == "wget" {
				seen.want(t, egressKey)
			}
		})
	}
	b.works(`head -c "$SIZE" `+bundle+` && ! touch /etc/ssl/certs/new && ! touch `+bundle, before, fmt.Sprint("SIZE=", len(before)))
	if testbox.HostFile(bundle) != before {
		t.Error("the host's bundle has changed")
	}

	// A client that trusts neither store is told why.
	b.need("curl", "command -v curl")
	b.refused(`cd; head -c `+fmt.Sprint(len(before))+` `+bundle+` >own.pem; curl -sS --cacert own.pem --capath . `+url, "roots of its own")
}

// hostPrograms returns a layer with some of the host's programs in /opt, and their libraries.
func hostPrograms(t *testing.T, names ...string) (entries []imagetest.Entry) {
	added := map[string]bool{}
	for _, name := range names {
		program := testenv.Program(t, name)
		entries = append(entries, imagetest.File("opt/"+name, testbox.HostFile(program)).WithMode(0o755))
		for word := range strings.FieldsSeq(onHost(t, "/", `ldd "$1" || true`, program)) {
			if strings.HasPrefix(word, "/") && !added[word] {
				added[word] = true
				entries = append(entries, imagetest.File(word[1:], testbox.HostFile(word)).WithMode(0o755))
			}
		}
	}
	return entries
}

// wantNoAuthority fails if a file in dir holds the certificate that is given in PEM, or is
// named after one of the gateway's.
func wantNoAuthority(t *testing.T, dir, authority string) (sawBundle bool) {
	t.Helper()
	lines := strings.Fields(authority)
	signature := []byte(lines[len(lines)-4])
	_ = filepath.WalkDir(dir, func(name string, e fs.DirEntry, err error) error {
		if err != nil || !strings.Contains(name, "/etc/") && !strings.Contains(name, "/share/") {
			return nil
		}
		var content []byte
		if e.Type().IsRegular() {
			content, _ = os.ReadFile(name)
		}
		target, _ := os.Readlink(name)
		if bytes.Contains(content, signature) || strings.Contains(name+target, "sandbox-egress") {
			t.Errorf("%s has the gateway's authority", name)
		}
		sawBundle = sawBundle || e.Name() == "ca-certificates.crt"
		return nil
	})
	return sawBundle
}

func TestEgressTrustStoreOfAnImage(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	w := egressWorld(t)
	port := w.HTTPS(new(egressLog))
	img, _ := pulledImage(t, v1.Config{}, append(hostPrograms(t, "wget", "openssl", "update-ca-certificates"), imagetest.Dir("usr").WithMode(0o751)))
	newBox := func(more ...sandbox.Option) *sandbox.Sandbox {
		return newSandbox(t, append(more, sandbox.WithOverlay(img), sandbox.WithEgressPolicy(egressBind(w.Policy("opened.test:"+port), "opened.test")))...)
	}
	must := func(err error) { t.Helper(); imagetest.Must(t, err) }
	fetch := "env -i /opt/wget -O- https://opened.test:" + port
	const rebuild = `touch /etc/ca-certificates.conf && PATH=$PATH:/opt sh /opt/update-ca-certificates >&2 && echo '# mine' >>/etc/ssl/certs/ca-certificates.crt && `
	const mine = "grep -q mine /etc/ssl/certs/ca-certificates.crt && "

	sb := newBox()
	s := testbox.Open(t, sb)
	wantOutput(t, s, "hello", fetch)
	wantOutput(t, s, "751 0", "stat -c '%a %u' /usr")
	authority := output(t, s, `cat "$NODE_EXTRA_CA_CERTS"`)
	dir := imagetest.TempDir(t)
	_, err := s.Save(t.Context(), dir+"/untouched")
	must(err)
	if wantNoAuthority(t, dir+"/untouched", authority) {
		t.Error("the saved image has gained a bundle")
	}

	// The image's own tools replace the bundle, and copy the authority into it.
	wantOutput(t, s, "hello", rebuild+fetch)
	_, err = s.Save(t.Context(), dir+"/rebuilt")
	must(err)
	if !wantNoAuthority(t, dir+"/rebuilt", authority) {
		t.Error("the saved image has lost the bundle")
	}
	busy, _ := testbox.StartReady(t.Context(), t, s, sandbox.Shell("echo ready; exec sleep 300"))
	for _, name := range []string{"/busy", "/idle"} {
		c, err := s.Checkpoint(t.Context())
		must(err)
		defer c.Close()
		must(c.Save(t.Context(), dir+name))
		if !wantNoAuthority(t, dir+name, authority) {
			t.Errorf("the checkpoint %s has lost the bundle", name)
		}
		wantOutput(t, s, "hello", mine+fetch)
		fork, err := newBox().Resume(t.Context(), c)
		must(err)
		wantOutput(t, fork, "hello", mine+fetch)
		must(fork.Close())
		_ = busy.Signal(os.Kill)
		_, _ = busy.Wait()
	}

	// A lasting session meets another authority at each opening.
	for _, script := range []string{rebuild, mine} {
		lasting, err := newBox().OpenAt(t.Context(), dir+"/lasting")
		must(err)
		wantOutput(t, lasting, "hello", script+fetch)
		must(lasting.Close())
	}
}

func TestEgressKeepsAnImagesOwnRoots(t *testing.T) {
	testenv.Slow(t)
	own := string(egressWorld(t).Root())
	img, _ := pulledImage(t, v1.Config{User: "app"}, []imagetest.Entry{
		imagetest.File("etc/pki/bundle", own).WithMode(0o444), imagetest.Symlink("etc/ssl/cert.pem", "/etc/pki/bundle"),
	})
	b := newEgressBox(t, egressBind(egress.Policy{}, "opened.test"), sandbox.WithOverlay(img))
	b.works(`cat "$SSL_CERT_FILE"`, own)
	b.works(`cat /etc/ssl/cert.pem`, own+output(t, b, `cat "$NODE_EXTRA_CA_CERTS"`))
	// With a single id, every file is the user's.
	b.works(`[ "$(stat -c %u:%a /etc/pki/bundle /etc | xargs)" = "$(stat -c %u /bin):444 $(stat -c %u /bin):755" ] && echo same`, "same")
}

// The stores lie as on other distributions, and as in a container, where commands borrow root's id.
func TestEgressTrustStoreOfOtherHosts(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	testenv.Program(t, "curl")
	for name, c := range map[string]struct{ script, stores string }{
		"Red Hat": {`mkdir -p /etc/pki/ca-trust/source/anchors /etc/pki/tls; mv /etc/ssl/certs /etc/pki/tls; ln -s ../pki/tls/certs /etc/ssl/certs`,
			"/etc/pki/ca-trust/source/anchors/*"},
		"SUSE": {`mount -t tmpfs -o mode=755 tmpfs /var/lib; mkdir /var/lib/ca-certificates; mv /etc/ssl/certs /var/lib/ca-certificates/pem
			ln -s /var/lib/ca-certificates/pem /etc/ssl/certs`, "/etc/ssl/certs/*.0"},
	} {
		t.Run(name, func(t *testing.T) {
			const private = `; (umask 077; echo private >/etc/ssl/certs/key); `
			onOwnHost(t, ownHost{script: "copy_etc; layer " + inImage + ";" + c.script + private + "true"}, func(t *testing.T) {
				w := egressWorld(t)
				port := w.HTTPS(new(egressLog))
				policy := sandbox.WithEgressPolicy(egressBind(w.Policy("opened.test:"+port), "opened.test"))
				for _, dir := range []string{t.TempDir(), imageWorkspace(t, "0:0")} {
					sb := newSandbox(t, policy, sandbox.WithWorkspace(dir))
					wantOutput(t, sb, "hello", "env -i curl -fsS https://opened.test:"+port)
					output(t, sb, `grep -qsF -- "$(tail -3 "$NODE_EXTRA_CA_CERTS" | head -1)" `+c.stores)
					wantRefused(t, sb, `cat /etc/ssl/certs/key || touch /etc/ssl/certs/new`)
				}
			})
		})
	}
}
