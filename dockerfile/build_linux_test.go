package dockerfile_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/dockerfile"
	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs/oci"
)

func TestBuiltImageRuns(t *testing.T) {
	r := newRig(t)
	r.build(t, contextOf(t, "FROM base\nENV A=b\nWORKDIR /app\nCOPY a .\nRUN cp a b\n", "a", "text"), dockerfile.WithTag("app:v1"))
	img, err := oci.Open(t.Context(), "app:v1", oci.WithStore(r.store), oci.WithPull(oci.PullNever))
	must(t, err)
	testbox.WantOutput(t, testbox.New(t, sandbox.WithOverlay(img)), "b /app text", `printf %s "$A $PWD $(cat b)"`)
}

func TestVolumesAreDirectories(t *testing.T) {
	r := newRig(t)
	img, _ := r.build(t, contextOf(t, "FROM base\nCOPY a /kept/a\nRUN ln -s /kept /link\n"+
		"VOLUME /data/deep /kept /link/sub /kept/a /kept/a/b /proc/x /dev/x /sys/x /tmp/x relative\n", "a", "text"))
	testbox.WantOutput(t, testbox.New(t, sandbox.WithOverlay(img)), "texttext", `cp /kept/a /data/deep/; cp /kept/a /kept/sub/; cat /data/deep/a /link/sub/a`)
}

func TestUnusedArgumentIsNamed(t *testing.T) {
	r := newRig(t)
	opts := []dockerfile.Option{dockerfile.WithTarget("wanted")}
	for _, name := range []string{"GLOBAL", "OWN", "SKIPPED", "TRIGGERED", "https_proxy", "TARGETARCH", "TYPO"} {
		opts = append(opts, dockerfile.WithArg(name, "1"))
	}
	_, output := r.build(t, contextOf(t, "ARG GLOBAL\nFROM base AS parent\nONBUILD ARG TRIGGERED\nFROM parent AS wanted\nARG OWN\nFROM base\nARG SKIPPED\n"), opts...)
	if strings.Count(output, "was not used") != 1 || !strings.Contains(output, `"TYPO"`) {
		t.Error(output)
	}
}

func TestUsers(t *testing.T) {
	testenv.Slow(t)
	imagetest.EachCaller(t, func(t *testing.T) {
		r := newRig(t)
		img, _ := r.build(t, contextOf(t, `FROM base
USER app
WORKDIR /made
COPY --chown=app:staff --chmod=600 a .
RUN --mount=type=cache,target=/cache,uid=1000 --mount=type=secret,id=s,uid=1000 cp a /cache && cat /cache/a /run/secrets/s > b && id -u > id
FROM base
COPY --from=0 /made /copied
`, "a", "a"), dockerfile.WithSecret("s", []byte("s")))
		wantFiles(t, img, "/copied/a", `-rw------- 1000:50 "a"`, "/copied/b", `1000:1000 "as"`, "/copied/id", `"1000\n"`)
		if ids.For(0, 0, true).Kind != ids.Single {
			r.fail(t, contextOf(t, "FROM base\nUSER app\nRUN touch /etc/x\n"), 3, "exit status 1")
		}
		r.fail(t, contextOf(t, "FROM base\nUSER ghost\nRUN true\n"), 3, "ghost")
	})
}

func TestCache(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	r := newRig(t)
	// Each RUN prints its name, and leaves a value that no other run has.
	const text = `FROM base
RUN echo ran-first && cat /proc/sys/kernel/random/uuid > /first
COPY src /src
ARG N=1
RUN echo ran-second
RUN --mount=source=bound,target=/bound echo ran-third
`
	dir := contextOf(t, text, "src/a", "a", "bound", "1", "unused", "1", ".dockerignore", "src/ignored")
	write := func(name, content string) func() {
		return func() { must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644)) }
	}
	for _, c := range []struct {
		name   string
		change func()
		opt    dockerfile.Option
		want   string
	}{
		{name: "cold", want: "first second third"},
		{name: "again"},
		{name: "a time", change: func() { must(t, os.Chtimes(dir+"/src/a", time.Unix(1, 0), time.Unix(1, 0))) }},
		{name: "an unused file", change: write("unused", "2")},
		{name: "an ignored file", change: write("src/ignored", "2")},
		{name: "a comment and a label", change: write("Dockerfile", "# comment\n"+text+"LABEL a=b\n")},
		{name: "an undeclared argument", opt: dockerfile.WithArg("OTHER", "2")},
		{name: "a proxy", opt: dockerfile.WithArg("http_proxy", "http://proxy.test")},
		{name: "an argument", opt: dockerfile.WithArg("N", "2"), want: "second third"},
		{name: "a content", change: write("src/a", "b"), want: "second third"},
		{name: "a mode", change: func() { must(t, os.Chmod(dir+"/src/a", 0o700)) }, want: "second third"},
		{name: "a name", change: func() { must(t, os.Rename(dir+"/src/a", dir+"/src/b")) }, want: "second third"},
		{name: "a mounted file", change: write("bound", "2"), want: "third"},
		{name: "the caller's variable", opt: dockerfile.WithSandbox(sandbox.WithEnv("A=b")), want: "first second third"},
		{name: "no cache", opt: dockerfile.WithNoCache(), want: "first second third"},
		{name: "after no cache"},
		{name: "pruned", change: func() {
			_, err := oci.Prune(t.Context(), 0, oci.WithStore(r.store))
			must(t, err)
			r.build(t, contextOf(t, "FROM "+r.archive), dockerfile.WithTag("base"))
		}, want: "first second third"},
	} {
		if c.change != nil {
			c.change()
		}
		if c.opt == nil {
			c.opt = dockerfile.WithTarget("")
		}
		_, output := r.build(t, dir, c.opt)
		var ran []string
		for _, line := range lines(output) {
			if name, ok := strings.CutPrefix(line, "ran-"); ok {
				ran = append(ran, name)
			}
		}
		if got := strings.Join(ran, " "); got != c.want {
			t.Errorf("%s: ran %q, want %q", c.name, got, c.want)
		}
	}
}

func TestConcurrentBuilds(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	r := newRig(t)
	var group sync.WaitGroup
	for i := range 4 {
		a, b := i%2, 1-i%2 // the caches are named in both orders
		dir := contextOf(t, fmt.Sprintf("FROM base\nRUN echo shared > /shared\nRUN --mount=type=cache,target=/c%d --mount=type=cache,target=/c%d echo %d > /own\n", a, b, i))
		group.Go(func() {
			if img, output, err := r.try(t.Context(), dir); err != nil {
				t.Errorf("%v\n%s", err, output)
			} else {
				wantFiles(t, img, "/shared", `"shared\n"`, "/own", fmt.Sprintf(`"%d\n"`, i))
			}
		})
	}
	group.Wait()
}

func TestFailedStep(t *testing.T) {
	r := newRig(t)
	dir := contextOf(t, "FROM base AS a\n\nRUN seq 9000; \\\n  echo the reason >&2; exit 3\nFROM base\nCOPY --from=a /etc /x\n")
	failure := new(r.fail(t, dir, 3, "exit status 3"))
	exit, ok := errors.AsType[*sandbox.ExitError](failure)
	if !ok || exit.Result.ExitCode != 3 || len(failure.Output) != 16<<10 || !strings.HasSuffix(failure.Error(), "9000\nthe reason") {
		t.Errorf("got %.200v with %d bytes of output", failure, len(failure.Output))
	}
	r.fail(t, dir, 3, "exit status 3") // a failure is not cached
	r.fail(t, contextOf(t, "FROM base\nRUN sleep 1000\n"), 2, "timed out", dockerfile.WithSandbox(sandbox.WithTimeout(50*time.Millisecond)))

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	started := testbox.WriterFunc(func(p []byte) (int, error) {
		if string(p) == "started\n" {
			cancel()
		}
		return len(p), nil
	})
	if _, _, err := r.try(ctx, contextOf(t, "FROM base\nRUN echo started; sleep 1000\n"), dockerfile.WithOutput(started)); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled build gave %v", err)
	}
}

// A process that lived on while the layer was read would be further ahead in the last file than in the first.
func TestBackgroundProcessEndsWithItsStep(t *testing.T) {
	newRig(t).build(t, contextOf(t, `FROM base
RUN cp -a /bin /m; (while :; do echo >> /a; echo >> /z; done) & until test -s /z; do :; done
RUN test $(wc -c < /z) -le $(wc -c < /a)
`))
}

func TestRemovedWorkingDirectoryComesBack(t *testing.T) {
	testenv.Heavy(t)
	img, _ := newRig(t).build(t, contextOf(t, "FROM base\nWORKDIR /build\nRUN rmdir /build\nRUN pwd > here\n"))
	wantFiles(t, img, "/build/here", `"/build\n"`)
}

func TestMistakes(t *testing.T) {
	testenv.Heavy(t)
	r := newRig(t)
	doubling := "ENV A=0123456789abcdef\n" + strings.Repeat("ENV A=$A$A\n", 60)
	for _, c := range []struct {
		text string
		line int
		want string
	}{
		{"", 0, "no instructions"},
		{"ARG A\n", 0, "no FROM"},
		{"RUN true\n", 1, "before the first FROM"},
		{"FROM base\x00", 0, "NUL"},
		{strings.Repeat("#\n", 1<<20), 0, "limit"},
		{"FROM base\nRUN " + strings.Repeat("x", 70_000), 2, "limit"},
		{"# syntax=example.test/other\nFROM base\n", 1, "not supported"},
		{"FROM $UNSET\n", 1, "empty"},
		{"FROM missing\n", 1, "not in the store"},
		{"FROM base AS builder\nFROM base\nCOPY --from=bulder /a /a\n", 3, `no stage is named "bulder"`},
		{"FROM Not:A:Name\n", 1, "reference"},
		{"FROM base AS a\nFROM base AS A\n", 2, "earlier stage"},
		{"FROM base\n\nRUM true\n", 3, "unknown instruction"},
		{"FROM base\nRUN <<EOF\ntrue\n", 2, "unterminated"},
		{"FROM base\nRUN []\n", 2, "no command"},
		{"FROM base\nRUN [\"missing\"]\n", 2, "not found"},
		{"FROM base\nRUN false\nRUN --security=insecure true\n", 3, "not supported"},
		{"FROM base\nRUN --device=x true\n", 2, "not supported"},
		{"FROM base\nRUN --network=host true\n", 2, "WithHostNetwork"},
		{"FROM base\nRUN --mount=type=ssh true\n", 2, "not supported"},
		{"FROM base\nRUN --mount=type=cache true\n", 2, "target"},
		{"FROM base\nRUN --mount=type=secret,id=a,required true\n", 2, "required"},
		{"FROM base\nADD https://example.test/a.git#main /\n", 2, "git"},
		{"FROM base\nADD --checksum=sha256:00 a /\n", 2, "URL"},
		{"FROM base\nCOPY https://example.test/a /\n", 2, "use ADD"},
		{"FROM base\nCOPY --what a /\n", 2, "unknown flag"},
		{"FROM base\nCOPY missing /\n", 2, "not in the context"},
		{"FROM base\nCOPY $UNSET /\n", 2, "empty"},
		{"FROM base\nCOPY a Dockerfile /file\n", 2, "must be a directory"},
		{"FROM base\nCOPY a /etc/passwd/\n", 2, "not a directory"},
		{"FROM base\nCOPY a /.wh.etc\n", 2, ".wh."},
		{"FROM base\nCOPY --chown=ghost a /\n", 2, "ghost"},
		{"FROM base\nCOPY --chmod=999 a /\n", 2, "not a mode"},
		{"FROM base AS a\nCOPY --from=a /etc /x\n", 2, "not an earlier stage"},
		{"FROM base\nCOPY --from=7 /etc /x\n", 2, "not an earlier stage"},
		{"FROM base\nWORKDIR /etc/passwd\n", 2, "not a directory"},
		{"FROM base\nEXPOSE 70000\n", 2, "not a port"},
		{"FROM base\nSTOPSIGNAL SIGWHAT\n", 2, "not a signal"},
		{"FROM base\nENV A=${B:?needed}\n", 2, "B: needed"},
		{"FROM base\n" + doubling, 19, "expand to over"},
		{"FROM base AS a\nONBUILD RUN false\n\nFROM a\n", 4, "exit status 1"},
	} {
		t.Run(c.want, func(t *testing.T) { r.fail(t, contextOf(t, c.text, "a", "a"), c.line, c.want) })
	}
	dir := contextOf(t, "FROM base\n")
	r.fail(t, dir, 0, "no stage", dockerfile.WithTarget("other"))
	for _, opt := range []dockerfile.Option{nil, dockerfile.WithTag("Not A Tag"), dockerfile.WithTag("a.tar"), dockerfile.WithArg("", "a"), dockerfile.WithFile(dir)} {
		if _, _, err := r.try(t.Context(), dir, opt); err == nil {
			t.Error("a bad option was accepted")
		}
	}
	fifo := t.TempDir()
	must(t, syscall.Mkfifo(fifo+"/Dockerfile", 0o644))
	for _, bad := range []string{dir + "/missing", dir + "/Dockerfile", t.TempDir(), fifo} {
		if _, _, err := r.try(t.Context(), bad); err == nil {
			t.Errorf("%s was accepted as a context", bad)
		}
	}
}

// Without its image, a step would run on the host's root.
func TestStepsNeverRunWithoutTheirImage(t *testing.T) {
	r := newRig(t)
	for _, opt := range []sandbox.Option{
		sandbox.Disabled(), sandbox.Without(sandbox.Overlay), sandbox.Without(sandbox.Namespaces), sandbox.WithMicroVM(firecracker.Config{Bundle: "none"}),
	} {
		_, output, err := r.try(t.Context(), contextOf(t, "FROM base\nRUN echo ran\n"), dockerfile.WithSandbox(opt))
		if !errors.Is(err, sandbox.ErrConflict) || strings.Contains(output, "\nran\n") {
			t.Errorf("got %v after %q", err, output)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	testenv.Heavy(t)
	r := newRig(t)
	const text = "# syntax=docker/dockerfile:1\nFROM base\nENV A=é \\\n  B=2\nCOPY . /all\nCOPY <<EOF /doc\n$A\nEOF\nRUN <<EOF\necho $B > /b\nEOF\nCMD [\"a\"]\n"
	crlf := func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") }
	build := func(save func(string) string) (listing, any) {
		img, _ := r.build(t, contextOf(t, save(text), ".dockerignore", save("Dockerfile\n.dockerignore\n"), "kept", "kept"))
		config, err := img.Config()
		must(t, err)
		wantFiles(t, img, "/doc", `"é\n"`, "/b", `"2\n"`, "/all/kept", `"kept"`, "/all/Dockerfile", "")
		return filesOf(t, img), config
	}
	files, config := build(strings.Clone)
	for name, save := range map[string]func(string) string{
		"BOM and CRLF":     func(s string) string { return "\ufeff" + crlf(s) },
		"CR":               func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
		"no final newline": strings.TrimSpace,
		"odd spacing":      strings.NewReplacer("FROM ", "\n  from\t", "\\\n", "\\ \t\n", "ignore\n", "ignore  \n\n").Replace,
		"UTF-16": func(s string) string {
			data, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+crlf(s))))
			return string(data)
		},
	} {
		if got, gotConfig := build(save); !maps.Equal(got, files) || !reflect.DeepEqual(gotConfig, config) {
			t.Errorf("%s gives another image: %+v", name, gotConfig)
		}
	}
}

// These are the forms that buildah 1.28 lacks, or reads in another way than BuildKit.
func TestNewerForms(t *testing.T) {
	dir := contextOf(t, "unused", "docker/app.Dockerfile", `FROM base AS parent
ENV V=env
ARG V=arg FILE=a.tar.gz
FROM parent
ARG A=1 B=$A$A
EXPOSE 8000-8001/UDP 80:81
COPY --parents src/**/*.go src/./x/c.txt /parents/
COPY --exclude=*.txt --exclude=x/y src /excluded/
COPY --link --chmod=u+x,go= src/a.go /${FILE%%.*}
COPY nothing* ../src/a.go pages/[id].js /clamped/
COPY . /all
RUN --mount=type=secret,id=s,env=S --mount=type=secret,id=absent --mount=target=/rw,rw echo $V $B ${#S} > /vars && rm -r /rw/src
RUN --mount=target=/m --mount=type=cache,target=/m/out/c --mount=type=secret,id=s,target=/m/s cat /m/s > /m/out/c/f && cp /m/out/c/f /nested
RUN echo "${S-unset}" > /later
`, "docker/app.Dockerfile.dockerignore", "docker\nsrc/x\n!src/x/**/*.*", ".dockerignore", "*",
		"src/a.go", "a", "src/a.txt", "a", "src/x/c.txt", "c", "src/x/y/b.go", "b", "src/x/dropped", "", "pages/[id].js", "id")
	img, _ := newRig(t).build(t, dir, dockerfile.WithFile(dir+"/docker/app.Dockerfile"), dockerfile.WithSecret("s", []byte("four")))
	wantFiles(t, img, "/parents/src/a.go", `"a"`, "/parents/src/x/y/b.go", `"b"`, "/parents/x/c.txt", `"c"`, "/parents/src/a.txt", "",
		"/excluded/a.go", `"a"`, "/excluded/a.txt", "", "/excluded/x/c.txt", `"c"`, "/excluded/x/y", "",
		"/a", `-rwx------ 0:0 "a"`, "/clamped/a.go", `"a"`, "/clamped/[id].js", `"id"`, "/all/docker", "", "/all/src/x/dropped", "",
		"/vars", `"arg 11 4\n"`, "/later", `"unset\n"`, "/rw", "", "/nested", `"four"`)
	config, err := img.Config()
	must(t, err)
	if got := fmt.Sprint(config.Ports, config.Env[1:]); got != "[8000/udp 8001/udp 81/tcp] [V=env]" {
		t.Errorf("got %s", got)
	}
	if testbox.HostFile(dir+"/src/a.go") != "a" {
		t.Error("a bind mount changed the context")
	}
}
