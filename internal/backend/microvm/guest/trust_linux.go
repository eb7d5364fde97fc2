package guest

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/trust"
	"github.com/sandbox/sandbox/internal/layer/rootfs/truststore"
)

// gatewayRoots returns the roots that the host has copied in for its gateway, if it has.
func gatewayRoots() [][]byte {
	text, _ := os.ReadFile(egress.TrustDir + "/" + trust.ExtraFile)
	return truststore.Certificates(text)
}

// trustGateway adds gatewayRoots to the stores of a bare session, whose image is the guest's
// own root and is never saved.
func trustGateway() (err error) {
	for _, f := range truststore.Find(truststore.Stack{""}, gatewayRoots(), true) {
		// A store may lie in a read-only grant.
		if failed := truststore.Write("", f); !errors.Is(failed, unix.EROFS) {
			err = errors.Join(err, failed)
		}
	}
	return err
}
