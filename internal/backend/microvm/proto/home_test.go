package proto

import (
	"testing"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
)

func TestHome(t *testing.T) {
	passwd := frame(kindData, "root:x:0:0::/admin:/bin/sh\napp:x:7:7::/home/app:/bin/sh\n")
	withHome := image.Config{Env: []string{"HOME=/image"}}
	for _, c := range []struct {
		setup Setup
		want  string
	}{
		{Setup{}, "/admin"},
		{Setup{Image: image.Config{User: "app:staff"}}, "/home/app"},
		{Setup{Image: image.Config{User: "app"}, Spec: spec.Spec{User: "99"}}, "/"},
		{Setup{Image: withHome}, "/image"},
		{Setup{Image: withHome, Spec: spec.Spec{Env: []string{"HOME=/policy"}}}, "/policy"},
		{Setup{Spec: spec.Spec{Off: []spec.Layer{spec.Namespaces}}}, "/root"},
	} {
		client := scripted(passwd, end, ok)
		client.home.reset(&c.setup)
		if got, err := client.Home(t.Context()); err != nil || got != c.want {
			t.Errorf("got %q, %v; want %q", got, err, c.want)
		}
	}
}
