package bundle_test

import (
	"context"
	"log"

	"github.com/sandbox/sandbox/firecracker/bundle"
	"github.com/sandbox/sandbox/rootfs"
)

func ExampleBuild() {
	err := bundle.Build(context.Background(), "./vm", bundle.Config{
		Image:  rootfs.Dir("./debian"),
		Kernel: "./bin/vmlinux",
		Guest:  "./bin/sandbox-guest",
		Progress: func(step string, bytes int64) {
			if bytes == 0 {
				log.Print(step)
			}
		},
	})
	if err != nil {
		log.Fatal(err)
	}
}
