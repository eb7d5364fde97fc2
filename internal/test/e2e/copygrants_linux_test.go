package e2e

import (
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

func TestAGrantInACopyKeepsItsMasks(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	for name, grant := range map[string]func(...string) sandbox.Option{"read-only": sandbox.WithReadOnly, "writable": sandbox.WithReadWrite} {
		t.Run(name, func(t *testing.T) {
			dir := makeTree(t, map[string]string{"d/grant/open": "open", "d/grant/secret": "secret", "d/grant/keys/key": "key"})
			sb := newSandbox(t, sandbox.WithWorkspace(dir, rootfs.Copy()), grant(dir+"/d/grant"),
				sandbox.WithHidden(dir+"/d/grant/secret", dir+"/d/grant/keys"))
			wantOutput(t, sb, "open", `cat d/grant/* d/grant/keys/key 2>/dev/null || true`)
		})
	}
}

func TestACopyReopensAfterAGrantWasMoved(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	for _, then := range []string{`true`, `ln -s moved d`, `touch d`, `mkdir d; ln -s /etc d/grant`} {
		dir, kept := makeTree(t, map[string]string{"d/grant/secret": "secret"}), makeTree(t, nil)+"/session"
		sb := newSandbox(t, sandbox.WithWorkspace(dir, rootfs.Copy()), sandbox.WithReadOnly(dir+"/d/grant"), sandbox.WithHidden(dir+"/d/grant/secret"))
		for _, script := range []string{`echo work >f; mv d moved; ` + then, `true`} {
			s, err := sb.OpenAt(t.Context(), kept)
			if err != nil {
				t.Fatalf("%s: %v", then, err)
			}
			wantOutput(t, s, "work", script+`; cat f */grant/secret 2>/dev/null || true`)
			if err := s.Close(); err != nil {
				t.Fatal(err)
			}
		}
	}
}
