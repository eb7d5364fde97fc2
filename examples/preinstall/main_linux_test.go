package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs/oci"
)

// Each run appends to one file, and must find only its own line there.
const tool = `#!/usr/bin/perl
open my $log, "+>>", "/var/lib/tool.log" or die $!;
print $log "task $ENV{TASK}";
seek $log, 0, 0;
print <$log>;
`

func TestInstallOnceRunSixteenTimes(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	it.EachCaller(t, func(t *testing.T) {
		root, err := os.ReadFile(it.Debian(t))
		it.Must(t, err)
		t.Setenv("HOME", t.TempDir())
		dir, registry := it.TempDir(t), it.Registry(t, nil)
		j := job{
			image: it.Push(t, registry, "debian:test", it.Image(t, v1.Config{}, root)),
			store: dir + "/store", deb: dir + "/tool.deb", saved: dir + "/saved", tasks: 16, command: []string{"tool"},
		}
		it.Must(t, os.WriteFile(j.deb, it.Deb(t, "tool", it.Dir("./usr/"), it.Dir("./usr/bin/"), it.File("./usr/bin/tool", tool).WithMode(0o755)), 0o644))
		var want strings.Builder
		for i := range j.tasks {
			fmt.Fprintf(&want, "task %d: exit 0: \"task %d\"\n", i, i)
		}

		// The second time, only the saved directory is left.
		for range 2 {
			var got strings.Builder
			err := j.run(t.Context(), &got)
			if errors.Is(err, sandbox.ErrUnsupported) {
				testenv.Lacks(t, "overlay", err.Error())
			}
			if err != nil || got.String() != want.String() {
				t.Fatalf("%v\n%s", err, &got)
			}
			registry.Close()
			_, err = oci.Prune(t.Context(), 0, oci.WithStore(j.store))
			it.Must(t, err)
		}
	})
}
