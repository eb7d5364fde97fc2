package main

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/docker/go-units"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// builderWithBase has a store in which "base" is a busybox image.
func builderWithBase(t *testing.T) *user {
	u := userWith(t, sandbox.Overlay)
	u.env = append(u.env, "XDG_CACHE_HOME="+imagetest.TempDir(t))
	u.write("base.tar", string(imagetest.Tar(t, imagetest.Busybox(t)...)))
	u.shell(`echo FROM ./base.tar | "$0" image build -f - -t base .`).want(0)
	return u
}

func TestImageBuildAndEntrypoint(t *testing.T) {
	u := builderWithBase(t)
	u.env = append(u.env, "B=mine")
	u.write("token", "secret")
	u.write("app/Dockerfile", `FROM base AS app
ARG A B
WORKDIR /app
RUN --mount=type=secret,id=t echo $A $B $(cat /run/secrets/t) | tee made
ENTRYPOINT ["cat"]
CMD ["made"]
FROM app
RUN echo the reason; exit 7
`)
	flags := []string{"image", "build", "--pull", "never", "--build-arg", "A=1,2=3", "--build-arg", "B", "--build-secret", "t=token", "app"}
	built := u.sandbox(append(flags, "--target", "app", "-t", "app")...).want(0, "[line 4] RUN", "\n1,2=3 mine secret\n")
	for _, image := range []string{"app", strings.TrimSpace(built.stdout)} {
		if o := u.run("--pull", "never", "--image", image).want(0); o.stdout != "1,2=3 mine secret\n" {
			t.Errorf("the entrypoint: %v", o)
		}
	}
	if o := u.run("--pull", "never", "--image", "app", "pwd").want(0); o.stdout != "/workspace\n" {
		t.Errorf("a command does not take the entrypoint's place: %v", o)
	}
	u.run("--pull", "never", "--image", "base").want(125, "no command")

	for _, quiet := range []string{"--quiet", "--quiet=false"} {
		o := u.sandbox(append(flags, quiet)...).want(1, "Dockerfile:8: RUN echo", "exit status 7")
		if strings.Count(o.stderr, "the reason\n") != 1 {
			t.Errorf("want the output once: %v", o)
		}
	}
	u.sandbox("image", "build").want(125, "one directory")
	u.sandbox("image", "build", ".").want(125, "no Dockerfile")
}

func TestImageBuildNamesTheHostToAllow(t *testing.T) {
	testenv.Slow(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "served") }))
	defer server.Close()
	host := fmt.Sprint("files.test:", server.Listener.Addr().(*net.TCPAddr).Port)
	u := builderWithBase(t)
	u.write("Dockerfile", "FROM base\nRUN wget -qO- http://"+host+"\n")
	u.sandbox("image", "build", "--pull", "never", ".").want(1, "--allow files.test")
	u.sandbox("image", "build", "--pull", "never", "--allow", host, "--resolve", "files.test=127.0.0.1", "--allow-addr", "127.0.0.1", ".").want(0, "served")
}

func TestSessionKeepsItsBuiltImage(t *testing.T) {
	u := builderWithBase(t)
	u.env = append(u.env, "XDG_STATE_HOME="+imagetest.TempDir(t))
	build := func(marker string) string {
		u.write("app/Dockerfile", "FROM base\nRUN echo "+marker+" >/marker\n")
		return strings.TrimSpace(u.sandbox("image", "build", "--pull", "never", "-t", "app", "app").want(0).stdout)
	}
	dir := build("first")
	u.in("s", "echo more >>/marker; echo work >new", "--pull", "never", "--image", "app").want(0)
	build("second")
	u.sandbox("image", "prune").want(0)
	u.in("s", "cat /marker new", "--pull", "never").want(0).prints("first\nmore\nwork\n")

	// No registry is asked for an image that was built.
	must(t, os.Rename(dir, dir+"-aside"))
	u.in("s", "true", "--pull", "never").want(125, dir)
	must(t, os.Rename(dir+"-aside", dir))
	u.session("rm", "-f", "s").want(0)
	if o := u.sandbox("image", "prune").want(0); strings.Count(o.stdout, "removed") != 1 {
		t.Errorf("the image outlasts its session: %v", o)
	}
}

func TestPruneCountsASharedLayerOnce(t *testing.T) {
	u := builderWithBase(t)
	for i := range 9 {
		u.write("app/Dockerfile", fmt.Sprint("FROM base\nENV N=", i))
		u.sandbox("image", "build", "--pull", "never", "app").want(0)
	}
	info, err := os.Stat(u.dir + "/base.tar")
	must(t, err)
	o := u.sandbox("image", "prune").want(0)
	_, figure, _ := strings.Cut(strings.TrimSpace(o.stdout), "freed ")
	if freed, err := units.RAMInBytes(figure); err != nil || freed < info.Size() || freed > 3*info.Size() {
		t.Errorf("a base of %d bytes: %v", info.Size(), o)
	}
}

func TestDockersFlagsGetAdvice(t *testing.T) {
	u := newUser(t)
	for flag, advice := range dockerFlags {
		dashes := "--"[:min(len(flag), 2)]
		u.run(dashes+flag, "true").want(125, advice)
	}
	u.run("-v", "/missing:/data", "true").want(127, "--mount /missing:/data")
	u.sandbox("image", "build", "--build-secret", "id=k,src=token", ".").want(125, "want ID=FILE")
}
