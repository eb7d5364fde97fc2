package e2e

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/landlock"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/seccomp"
)

// sneakyTruncations are the ways to empty a file without opening it for writing.
var sneakyTruncations = []string{"truncate", "read-only", "no access", "openat2"}

func init() {
	// The arguments are pairs: one of sneakyTruncations, and a path.
	roles["empty"] = func(args []string) (err error) {
		for pair := range slices.Chunk(args, 2) {
			err = errors.Join(err, emptyFile(pair[0], pair[1]))
		}
		return err
	}
}

func emptyFile(how, path string) (err error) {
	switch how {
	case "truncate":
		err = unix.Truncate(path, 0)
	case "read-only":
		_, err = unix.Open(path, unix.O_RDONLY|unix.O_TRUNC, 0)
	case "no access":
		_, err = unix.Open(path, unix.O_ACCMODE|unix.O_TRUNC, 0)
	case "openat2":
		_, err = unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_TRUNC})
	default:
		err = errors.New("no such attempt")
	}
	return err
}

// capLandlock makes this test's sandboxes behave as if the kernel's Landlock ABI
// were at most abi.
func capLandlock(t *testing.T, abi int) {
	newSandbox(t)
	kernels := landlock.ABI
	t.Cleanup(func() { landlock.ABI = kernels })
	landlock.ABI = func() (int, error) {
		own, err := kernels()
		return min(own, abi), err
	}
}

// emptied returns the attempts that emptied a file outside every grant, and
// those that emptied one in a read-only grant.
func emptied(t *testing.T, opts ...sandbox.Option) (outside, readOnly []string) {
	dir := makeTree(t, nil)
	var attempts []string
	for _, how := range sneakyTruncations {
		addFiles(t, dir, map[string]string{how: "content", "ro/" + how: "content"})
		attempts = append(attempts, how, dir+"/"+how, how, dir+"/ro/"+how)
	}
	res := runCmd(t, newSandbox(t, append(opts, withSelf(), sandbox.WithReadOnly(dir+"/ro"))...), role("empty", attempts...))
	wantEnd(t, res, sandbox.Exited, 1)
	for _, how := range sneakyTruncations {
		if hostFile(dir+"/"+how) == "" {
			outside = append(outside, how)
		}
		if hostFile(dir+"/ro/"+how) == "" {
			readOnly = append(readOnly, how)
		}
	}
	return outside, readOnly
}

func TestLandlockTooOldToRestrictTruncation(t *testing.T) {
	testenv.Slow(t)
	alone := sandbox.Without(sandbox.Namespaces)
	for abi := 1; abi < landlock.ABITruncate; abi++ {
		t.Run("ABI "+strconv.Itoa(abi), func(t *testing.T) {
			capLandlock(t, abi)
			unfiltered := options{alone, sandbox.Without(sandbox.Seccomp)}
			outside, readOnly := emptied(t, unfiltered...)
			if !slices.Contains(outside, "truncate") || !slices.Equal(readOnly, sneakyTruncations) {
				t.Errorf("without seccomp, only %q and %q work", outside, readOnly)
			}
			const gap = "can empty any file"
			if report := newSandbox(t, unfiltered...).Report().String(); !strings.Contains(report, gap) {
				t.Errorf("without seccomp, the report does not say so:\n%s", report)
			}

			permissive := sandbox.WithSeccomp(seccomp.Docker().Allow("truncate", "open", "openat", "openat2"))
			for name, opts := range map[string]options{"seccomp": {alone}, "a permissive profile": {alone, permissive}, "namespaces": {sandbox.Without(sandbox.Seccomp)}} {
				if outside, readOnly := emptied(t, opts...); outside != nil || readOnly != nil {
					t.Errorf("with %s, %q emptied a file outside the grants, and %q a read-only one", name, outside, readOnly)
				}
				if report := newSandbox(t, opts...).Report().String(); strings.Contains(report, gap) {
					t.Errorf("with %s:\n%s", name, report)
				}
			}
		})
	}
}

func TestLandlockTooOldStillLetsAGrantBeRewritten(t *testing.T) {
	capLandlock(t, landlock.ABITruncate-1)
	dir := makeTree(t, map[string]string{"a": "long content", "b": "long content", "c": "long content"})
	sb := newSandbox(t, sandbox.Without(sandbox.Namespaces), sandbox.WithWorkspace(dir), withSelf())
	wantOutput(t, sb, "x\nlong", `echo x >a && truncate -s 4 b && cat a b`)

	res := runCmd(t, sb, role("empty", "truncate", "c"))
	if len(res.Denials) != 1 || res.Denials[0].Option != "" || !strings.Contains(res.Denials[0].Detail, "ftruncate") {
		t.Errorf("got %+v, want the reason and no option, since none lifts it", res.Denials)
	}
}
