package microvm

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/unconfined"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
)

func TestSalvageCopiesWhatDiffersAndNamesTheRest(t *testing.T) {
	top := t.TempDir()
	script := func(text string) string {
		cmd := exec.Command("sh", "-ec", text)
		cmd.Dir = top
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return strings.Join(strings.Fields(string(out)), " ")
	}
	script(`mkdir host; echo 1 >host/same; echo 1 >host/edited; touch -d 2020-01-01 host/*; cp -a host guest; cd guest
		echo 2 >edited; mkdir new; echo 3 >new/file; truncate -s 17G vast; ln -s /etc/passwd link`)
	guest, err := unconfined.Engine{}.Open(t.Context(), backend.Request{Dir: top + "/guest"})
	it.Must(t, err)
	defer guest.Close()
	if err := salvage(t.Context(), guest, top+"/host", top+"/kept"); err == nil || !strings.Contains(err.Error(), `could not copy "vast"`) {
		t.Errorf("got %v", err)
	}
	if got := script("cd kept; ls; cat edited new/file"); got != "edited new 2 3" {
		t.Errorf("kept %q", got)
	}
}
