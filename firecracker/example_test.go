package firecracker_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/firecracker"
)

// This needs root, KVM, Firecracker and a bundle.
func Example() {
	sb, err := sandbox.New(
		sandbox.WithMicroVM(firecracker.Config{Bundle: "./vm", Memory: 1 << 30}),
		sandbox.WithPool(2),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Close()

	res, err := sb.Run(context.Background(), sandbox.Command("uname", "-r"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("the guest runs Linux %s", res.Stdout)
}
