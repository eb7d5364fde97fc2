package dockerfile_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/dockerfile"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/testhost"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestNothingOutsideTheContextIsRead(t *testing.T) {
	testenv.Heavy(t)
	r := newRig(t)
	top := testbox.MakeTree(t, map[string]string{
		"outside/etc/private": "private", "context/inside": "inside", "context/ignored": "private", "context/.dockerignore": "ignored",
	})
	dir, outside := top+"/context", top+"/outside"
	for name, target := range map[string]string{
		"absolute": outside + "/etc/private", "relative": "../outside/etc/private", "dir": outside, "up": "..",
		"toignored": "ignored", "loop": "loop", "rooted": "/inside",
	} {
		must(t, os.Symlink(target, filepath.Join(dir, name)))
	}
	with := func(text string) string {
		testbox.AddFiles(t, dir, map[string]string{"Dockerfile": text})
		return dir
	}
	for _, source := range []string{
		"../outside/etc/private", outside + "/etc/private", "absolute", "relative", "dir", "dir/etc/private", "up/outside/etc/private", "ignored", "toignored",
	} {
		for _, form := range []string{"COPY %s /got", "ADD %s /got", "RUN --mount=source=%s,target=/got true"} {
			if err := r.fail(t, with("FROM base\n"+fmt.Sprintf(form, source)), 2, "not in the context").Err; !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("%v is not fs.ErrNotExist", err)
			}
		}
	}
	r.fail(t, with("FROM base\nCOPY loop /\n"), 2, "too many levels")
	r.fail(t, with("FROM "+outside), 1, "outside the context")
	r.fail(t, with("FROM ./dir"), 1, "outside the context")
	r.fail(t, with("FROM base\nCOPY --from=../outside /etc /got"), 2, "outside the context")
	r.fail(t, with("FROM base\nCOPY --from="+r.archive+" /etc /got"), 2, "outside the context")
	t.Chdir(top)
	r.fail(t, with("FROM outside"), 1, "not in the store")

	img, _ := r.build(t, with(`FROM base
COPY . /all
COPY rooted dir/*/* up/out*/etc/* ign* /some/
RUN --mount=target=/m ! cat /m/absolute && ! cat /m/relative && ! cat /m/ignored && cp /m/inside /mounted
`))
	wantFiles(t, img, "/all/relative", "-> ../outside/etc/private", "/some/rooted", `"inside"`, "/mounted", `"inside"`)
	for name, text := range filesOf(t, img) {
		if strings.HasSuffix(text, `"private"`) {
			t.Errorf("%s came from outside", name)
		}
	}
	img, _ = r.build(t, with("ARG ROOT\nFROM $ROOT\nCOPY inside /\n"), dockerfile.WithArg("ROOT", outside))
	wantFiles(t, img, "/etc/private", `"private"`, "/inside", `"inside"`)

	must(t, os.Remove(dir+"/Dockerfile"))
	must(t, os.Symlink(outside+"/etc/private", dir+"/Dockerfile"))
	if _, _, err := r.try(t.Context(), dir); err == nil || strings.Contains(err.Error(), "private") {
		t.Errorf("a Dockerfile that is a symlink to the outside gave %v", err)
	}
}

func TestArchivesStayInTheImage(t *testing.T) {
	r := newRig(t)
	host := t.TempDir()
	with := func(entries ...imagetest.Entry) string {
		return contextOf(t, "FROM base\nADD a.tar /to\n", "a.tar", string(imagetest.Tar(t, entries...)))
	}
	img, _ := r.build(t, with(imagetest.Symlink("l", host), imagetest.File("l/f", "f"), imagetest.File("/rooted", "r"),
		imagetest.Symlink("l", "../../.."), imagetest.File("l/g", "g"), imagetest.Link("h", "rooted")))
	wantFiles(t, img, host+"/f", `"f"`, "/to/h", `"r"`, "/g", `"g"`)
	if names, _ := os.ReadDir(host); len(names) > 0 {
		t.Errorf("the archive wrote %v on the host", names)
	}
	r.fail(t, with(imagetest.File("../f", "f")), 2, "leads out")
	r.fail(t, with(imagetest.Link("l", "../etc/passwd")), 2, "leads out")
	r.fail(t, with(imagetest.Link("l", "missing")), 2, "no earlier file")
	cut := imagetest.Tar(t, imagetest.File("f", strings.Repeat("x", 5000)))[:2000]
	r.fail(t, contextOf(t, "FROM base\nADD a.tar /to\n", "a.tar", string(cut)), 2, "unexpected EOF")
}

func TestEgress(t *testing.T) {
	testenv.Slow(t)
	world := testhost.New()
	defer world.Close()
	var requests atomic.Int32
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		switch r.URL.Path {
		case "/away":
			http.Redirect(w, r, "http://"+strings.Replace(r.Host, "allowed", "other", 1)+"/file", http.StatusFound)
		case "/missing":
			http.NotFound(w, r)
		case "/a.tar":
			_, _ = w.Write(imagetest.Tar(t, imagetest.File("packed", "p")))
		default:
			fmt.Fprint(w, "served", r.Header.Get("Authorization"))
		}
	})
	port, tlsPort := world.HTTP(handler), world.HTTPS(handler)
	allowed, other, direct := "http://allowed.test:"+port, "http://other.test:"+port, "http://127.0.0.1:"+port
	policy := world.Policy("allowed.test:"+port, "allowed.test:"+tlsPort)
	policy.Secrets = []egress.Secret{egress.NewSecret("TOKEN", "hunter2-hunter2", "allowed.test:"+tlsPort)}
	held := dockerfile.WithSandbox(sandbox.WithEgressPolicy(policy))
	open := dockerfile.WithSandbox(sandbox.WithHostNetwork())
	r := newRig(t)
	of := func(steps ...string) string { return contextOf(t, "FROM base\n"+strings.Join(steps, "\n")) }

	checked := fmt.Sprintf("ADD --checksum=sha256:%x %s/file /checked", sha256.Sum256([]byte("served")), allowed)
	img, _ := r.build(t, of("RUN wget -qO /run-got "+allowed+"/file", "ADD https://allowed.test:"+tlsPort+"/file?a=b /tls/", checked,
		"ADD --unpack "+allowed+"/a.tar /unpacked"), held)
	wantFiles(t, img, "/run-got", `"served"`, "/tls/file", `-rw------- 0:0 "served"`, "/checked", `"served"`, "/unpacked/packed", `"p"`, "/.sandbox", "")
	img, _ = r.build(t, of("RUN --network=host wget -qO /run-got "+direct, "ADD "+direct+"/file /"), open)
	wantFiles(t, img, "/run-got", `"served"`, "/file", `"served"`)
	number, _ := strconv.Atoi(port)
	onePort := dockerfile.WithSandbox(sandbox.WithEgressPolicy(egress.Policy{HostPorts: []int{number}, Proxy: egress.Direct}))
	img, _ = r.build(t, of("RUN wget -qO /run-got "+direct, "ADD "+direct+"/file /"), onePort)
	wantFiles(t, img, "/run-got", `"served"`, "/file", `"served"`)
	r.fail(t, of("ADD https://127.0.0.1:"+tlsPort+"/file /"), 2, "refused", onePort)
	r.build(t, of(checked), held)
	r.fail(t, of("ADD "+allowed+"/missing /"), 2, "404", held)
	r.fail(t, of("ADD "+allowed+"/ /dir/"), 2, "names no file", held)
	r.fail(t, of(strings.Replace(checked, "/file", "/a.tar", 1)), 2, "checksum", held)
	r.fail(t, of("ADD "+allowed+"/away /"), 2, "other.test", held)

	before := requests.Load()
	r.build(t, of(checked), held) // a checksum makes the download unnecessary
	for _, step := range []string{"RUN wget -O- " + other, "ADD " + other + "/file /"} {
		if denials := r.fail(t, of(step), 2, "other.test", held).Denials; len(denials) == 0 || len(denials[0].Flag) == 0 {
			t.Errorf("%s has the denials %v", step, denials)
		}
	}
	r.fail(t, of("ADD "+direct+"/file /"), 2, "refused", held)
	r.fail(t, of("ADD "+direct+"/file /"), 2, "refused")
	r.fail(t, of("RUN wget -O- "+direct), 2, "exit status")
	r.fail(t, of("RUN --network=none wget -O- "+allowed), 2, "exit status", held)
	r.fail(t, of("RUN --network=none wget -O- "+direct), 2, "exit status", open)
	if n := requests.Load() - before; n > 0 {
		t.Errorf("%d requests got through", n)
	}
}

func TestPrivateNetwork(t *testing.T) {
	testenv.Slow(t)
	r := newRig(t)
	img, _ := r.build(t, contextOf(t, "FROM base\nCOPY index.html /www/\n", "index.html", "served"))
	network := sandbox.NewNetwork()
	server := testbox.Open(t, testbox.New(t, sandbox.WithOverlay(img), sandbox.WithNetwork(network, "mirror", 8080)))
	testbox.Output(t, server, "httpd -p 8080 -h /www")
	joined := dockerfile.WithSandbox(sandbox.WithNetwork(network, "build"))
	img, _ = r.build(t, contextOf(t, "FROM base\nRUN wget -qO /a http://mirror:8080\nRUN wget -qO /b http://mirror:8080\n"), joined)
	wantFiles(t, img, "/a", `"served"`, "/b", `"served"`)
	r.fail(t, contextOf(t, "FROM base\nRUN --network=none wget -O- http://mirror:8080\n"), 2, "exit status", joined)
}
