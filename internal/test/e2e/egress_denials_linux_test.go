package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestEgressDenialsSpareOtherCommands(t *testing.T) {
	testenv.Program(t, "curl")
	w := egressWorld(t)
	port := w.HTTPS(new(egressLog))
	p := w.Policy("*.ok.test:" + port)
	p.Requests = []egress.RequestRule{{Host: "rules.ok.test", Paths: []string{"/only"}}}
	p.Hosts = map[string]string{"private.ok.test": "127.0.0.2"}
	for _, m := range modes[:2] {
		t.Run(m.name, func(t *testing.T) {
			s := testbox.Open(t, newEgressBox(t, p, m.opts...).Sandbox)
			// The first command ends, and leaves a process that is refused later.
			output(t, s, `cd; mkfifo start done; (read x <start; curl -s http://left.test; echo >done) >/dev/null 2>&1 &`)
			bystander, _ := testbox.StartReady(t.Context(), t, s, sandbox.Shell(`cd; echo ready; read x <done`))
			for name, script := range map[string]string{
				"udp.test":                "curl -s http://udp.test",
				"tcp.test":                "RES_OPTIONS=use-vc curl -s http://tcp.test",
				"rules.ok.test:" + port:   "setsid -w curl -s https://rules.ok.test:" + port,
				"private.ok.test:" + port: "curl -s https://private.ok.test:" + port,
			} {
				if got := runScript(t, s, script).Denials; len(got) != 1 || !strings.HasPrefix(got[0].Name, name) {
					t.Errorf("%s: the denials are %v", script, got)
				}
			}
			output(t, s, `cd; echo >start`)
			if res, err := testbox.Wait(t, bystander); err != nil || len(res.Denials) > 0 {
				t.Errorf("the bystander got %v, %v", res.Denials, err)
			}
		})
	}
}

func TestEgressAdviceForASecretsParameter(t *testing.T) {
	testenv.Heavy(t)
	testenv.Program(t, "curl")
	w, seen := egressWorld(t), new(egressLog)
	port := w.HTTPS(seen)
	p := egressBind(w.Policy("*.test:"+port), "api.test")
	p.Deny, p.Secrets[0].Prefix = []string{"denied.test"}, "xoxb-"
	get := func(host, param string) string {
		return fmt.Sprintf(`case $TOKEN in xoxb-*) curl -fsS "https://%s:%s/?%s=$TOKEN";; esac`, host, port, param)
	}
	denials := newEgressBox(t, p).works(get("api.test", "key"), "hello").Denials
	const advised = `sandbox.AllowEgress(egress.Policy{Secrets: []egress.Secret{{Env: "TOKEN", Params: []string{"key"}}}})`
	if len(denials) != 1 || denials[0].Option != advised || !slices.Equal(denials[0].Flag, []string{"--secret-param", "TOKEN=key"}) {
		t.Fatalf("the denials are %+v", denials)
	}

	b := newEgressBox(t, p, sandbox.AllowEgress(egress.Policy{Secrets: []egress.Secret{{Env: "TOKEN", Params: []string{"key"}}}}))
	b.works(get("api.test", "text"), "hello")
	b.works(get("other.test", "key"), "hello")
	b.refused(get("denied.test", "key"), "deny rule")
	seen.wantNo(t, egressKey)
	if res := b.works(get("api.test", "key"), "hello"); len(res.Denials) > 0 {
		t.Errorf("the denials are %v", res.Denials)
	}
	seen.want(t, "?key="+egressKey)
}

func TestEgressAptsProbeMakesNoDenial(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	b := newEgressBox(t, egress.Policy{Allow: []string{"mirror.test"}})
	b.need("apt", "test -x /usr/lib/apt/apt-helper")
	if res := b.works("/usr/lib/apt/apt-helper srv-lookup _https._tcp.mirror.test; RES_OPTIONS=use-vc getent ahostsv4 mirror.test", "198.18."); len(res.Denials) > 0 {
		t.Errorf("the denials are %v", res.Denials)
	}
}
