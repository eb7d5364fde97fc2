package e2e

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

// Each client, with no configuration, fetches from one host whose TLS the gateway
// passes through and from one whose TLS it intercepts.
func TestEgressRealClients(t *testing.T) {
	testenv.Slow(t)
	for _, c := range []struct {
		need, probe, script string
		heavy               bool
	}{
		{"curl", "command -v curl", `curl -fsS --noproxy '*' $URL`, false},
		{"openssl", "command -v openssl", `openssl s_client -x509_strict -verify_return_error -verify_hostname $HOST -connect ${URL#*//} </dev/null && echo hello`, false},
		{"python3", "command -v python3", `python3 -c 'import sys, ssl, urllib.request as u
c = ssl.create_default_context(); c.verify_flags |= ssl.VERIFY_X509_STRICT
print(u.urlopen(sys.argv[1], context=c).read())' $URL`, false},
		{"requests", "python3 -c 'import requests'", `python3 -c 'import sys, requests; print(requests.get(sys.argv[1]).text)' $URL`, true},
		{"node", "command -v node", `node -e 'fetch(process.env.URL).then(r => r.text()).then(console.log)'`, true},
		{"javac", "command -v javac", `cat >Get.java <<'END'
import java.net.URI;
import java.net.http.*;
class Get {
	public static void main(String[] args) throws Exception {
		URI uri = URI.create(args[0]);
		System.out.write(uri.toURL().openStream().read());
		System.out.println(HttpClient.newHttpClient().send(HttpRequest.newBuilder(uri).build(), HttpResponse.BodyHandlers.ofString()).body());
	}
}
END
java Get.java $URL`, true},
		{"pip", "python3 -m pip --version", `python3 -m pip install -q --disable-pip-version-check --no-cache-dir --target lib --index-url $URL/simple greet &&
			PYTHONPATH=lib python3 -c 'import greet'`, true},
		{"npm", "command -v npm", `echo {} >package.json && npm install --no-audit --fetch-retries 0 --no-update-notifier --cache cache --registry $URL/npm/ greet && node -e 'require("greet")'`, true},
		{"go", "go version", `export GOPROXY=$URL/go GONOSUMDB=greet.test GOFLAGS=-modcacherw GOMODCACHE=$PWD/cache GOTOOLCHAIN=local
			go mod download greet.test/m@v1.0.0 && cat cache/greet.test/m@v1.0.0/greeting`, true},
		{"cargo", "cargo --version", `export CARGO_HOME=$PWD/cache CARGO_REGISTRIES_OWN_INDEX=sparse+$URL/cargo/
			mkdir src && touch src/lib.rs && printf '[package]\nname="a"\nversion="0.1.0"\n[dependencies]\nhello={version="1",registry="own"}\n' >Cargo.toml &&
			cargo generate-lockfile && cat Cargo.lock`, true},
	} {
		t.Run(c.need, func(t *testing.T) {
			if c.heavy {
				testenv.Slow(t)
				testenv.Heavy(t)
			}
			w := egressWorld(t)
			port := w.HTTPS(egressMirror())
			b := newEgressBox(t, egressBind(w.Policy("tunnelled.test:"+port, "opened.test:"+port), "opened.test"))
			b.need(c.need, c.probe)
			for _, host := range []string{"tunnelled.test", "opened.test"} {
				b.works("cd $(mktemp -d) && "+c.script, "hello", "HOST="+host, "URL=https://"+host+":"+port)
			}
		})
	}
}

func TestEgressOpensOnlyWhatItMust(t *testing.T) {
	testenv.Program(t, "curl")
	w := egressWorld(t)
	port := w.HTTPS(new(egressLog))
	b := newEgressBox(t, egressBind(w.Policy("*:"+port), "opened.test"))
	const own = `printf %s "$ROOT" >own.pem && curl -fsS --cacert own.pem --capath . https://$HOST:$PORT; echo " exit $?"`
	b.works(own, "hello exit 0", "ROOT="+string(w.Root()), "PORT="+port, "HOST=tunnelled.test")
	b.works(own, "exit 60", "ROOT="+string(w.Root()), "PORT="+port, "HOST=opened.test")

	system, _ := os.ReadFile("/etc/ssl/certs/ca-certificates.crt")
	res := b.works(`cat "$SSL_CERT_FILE"`, string(w.Root()))
	if got, want := bytes.Count(res.Stdout, []byte("BEGIN")), bytes.Count(system, []byte("BEGIN"))+2; got < want {
		t.Errorf("the bundle has %d certificates, want %d", got, want)
	}
}

func TestEgressSSH(t *testing.T) {
	testenv.Program(t, "ssh-keyscan")
	w, seen := egressWorld(t), new(egressLog)
	port := w.TCP(func(conn net.Conn) {
		fmt.Fprint(conn, "SSH-2.0-testhost\r\n")
		in := bufio.NewReader(conn)
		banner, _ := in.ReadString('\n')
		fmt.Fprint(seen, banner)
		_, _ = in.ReadByte() // the key exchange has begun
	})
	// The server has no key to give, so only the greetings are checked.
	newEgressBox(t, w.Policy("git.test:"+port)).works("ssh-keyscan -T 60 -t ed25519 -p "+port+" git.test; true", "SSH-2.0-testhost")
	seen.want(t, "SSH-2.0-OpenSSH")
}

func TestEgressGitClone(t *testing.T) {
	testenv.Slow(t)
	git, dir := testenv.Program(t, "git"), t.TempDir()
	setUp := exec.Command("sh", "-ec", `git init -q repo; cd repo; echo hello >greeting; git add .; git -c user.name=t -c user.email=t@t.test commit -qm t`)
	setUp.Dir, setUp.Env = dir, []string{"PATH=" + os.Getenv("PATH")}
	if out, err := setUp.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"}}
	w := egressWorld(t)
	port := w.HTTPS(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); strings.HasPrefix(r.Host, "opened") && password != egressKey {
			rw.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			rw.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(rw, r)
	}))
	b := newEgressBox(t, egressBind(w.Policy("*:"+port), "opened.test"))
	b.works("git clone -q https://tunnelled.test:"+port+"/repo && cat repo/greeting", "hello")
	b.works("git clone -q https://me:$TOKEN@opened.test:"+port+"/repo && cat repo/greeting repo/.git/config", "hello")
	b.refused("git clone -q https://me:guess@opened.test:"+port+"/repo", "")
}

// egressMirror is a registry of each kind, with one package that says hello.
func egressMirror() http.Handler {
	const wheel = "greet-1.0-py3-none-any.whl"
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/":
			fmt.Fprint(w, "hello")
		case "/simple/greet/":
			w.Header().Set("Content-Type", "text/html")
			fmt.Fprintf(w, `<!DOCTYPE html><a href="/%s">%[1]s</a>`, wheel)
		case "/" + wheel:
			egressZip(w, map[string]string{
				"greet.py":                     "print('hello')",
				"greet-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
				"greet-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
				"greet-1.0.dist-info/RECORD":   "",
			})
		case "/npm/greet":
			fmt.Fprintf(w, `{"name":"greet","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":
				{"name":"greet","version":"1.0.0","dist":{"tarball":"https://%s/greet.tgz"}}}}`, r.Host)
		case "/greet.tgz":
			egressTar(w, map[string]string{"package/package.json": `{"name":"greet","version":"1.0.0"}`, "package/index.js": "console.log('hello')"})
		case "/go/greet.test/m/@v/v1.0.0.info":
			fmt.Fprint(w, `{"Version":"v1.0.0"}`)
		case "/go/greet.test/m/@v/v1.0.0.mod":
			fmt.Fprintln(w, "module greet.test/m")
		case "/go/greet.test/m/@v/v1.0.0.zip":
			egressZip(w, map[string]string{"greet.test/m@v1.0.0/greeting": "hello"})
		case "/cargo/config.json":
			fmt.Fprintf(w, `{"dl":"https://%s/crates"}`, r.Host)
		case "/cargo/he/ll/hello":
			fmt.Fprintf(w, `{"name":"hello","vers":"1.0.0","deps":[],"features":{},"cksum":"%064d"}`, 0)
		default:
			http.NotFound(w, r)
		}
	})
}

// egressZip and egressTar leave a failed write for the client to notice.
func egressZip(w io.Writer, files map[string]string) {
	archive := zip.NewWriter(w)
	defer archive.Close()
	for name, content := range files {
		if f, err := archive.Create(name); err == nil {
			fmt.Fprint(f, content)
		}
	}
}

func egressTar(w io.Writer, files map[string]string) {
	packer := gzip.NewWriter(w)
	defer packer.Close()
	archive := tar.NewWriter(packer)
	defer archive.Close()
	for name, content := range files {
		_ = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))})
		fmt.Fprint(archive, content)
	}
}
