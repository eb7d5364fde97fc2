package dockerfile_test

import (
	"context"
	"log"
	"os"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/dockerfile"
	"github.com/sandbox/sandbox/egress"
)

// The build can reach PyPI, and nothing else. What then runs in the image has no network.
func ExampleBuild() {
	img, err := dockerfile.Build(context.Background(), "./task", dockerfile.WithOutput(os.Stderr),
		dockerfile.WithSandbox(sandbox.WithEgressPolicy(egress.Policy{Allow: egress.PyPI()})))
	if err != nil {
		log.Fatal(err)
	}
	sb, err := sandbox.New(sandbox.WithOverlay(img), sandbox.WithDockerCompat())
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Close()
}
