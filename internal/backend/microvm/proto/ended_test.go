package proto

import (
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
)

func TestCommandSaidToHaveEndedHasTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := stubborn(t, slices.Concat(ok, frame(kindData, "x")), ignore)
		p, err := c.Start(t.Context(), backend.Command{Stdout: io.Discard})
		if err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		c.dial = stubborn(t, message(reply{Error: packError(os.ErrProcessDone)}), func(net.Conn) {}).dial
		if !p.Ended() {
			t.Error("the guest was not believed")
		}
		if _, err := p.Wait(); err == nil || !strings.Contains(err.Error(), "the guest hangs") {
			t.Errorf("got %v", err)
		}
		time.Sleep(time.Second) // for the guest's side to notice
	})
}
