package hosts

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

const (
	manifests = "/etc/kubernetes/manifests"

	containerdConfig = `version = 3
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "` + imageName + `"
[plugins."io.containerd.cri.v1.runtime".cni]
bin_dirs = ["/usr/lib/cni"]
`
	// A pod's network leads only to the guest, which has no uplink.
	networkConfig = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [
	{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}]}`

	// With no API server, the kubelet runs the static pods in a directory.
	kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: ` + manifests + `
enableServer: false
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
failSwapOn: false
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
`
	// unchangedPod ends as the documented one does, within its container's securityContext.
	unchangedPod = `apiVersion: v1
kind: Pod
metadata:
  name: worker
spec:
  containers:
    - name: worker
      image: IMAGE
      securityContext:
`
)

var startKubelet = once(func(t *testing.T) {
	path := tool("containerd/usr/bin") + ":" + tool("containerd/usr/sbin") + ":" + os.Getenv("PATH")
	if err := errors.Join(os.Setenv("PATH", path), os.MkdirAll(manifests, 0o755)); err != nil {
		t.Fatal(err)
	}
	write(t, "/etc/containerd/config.toml", containerdConfig)
	write(t, "/etc/cni/net.d/pods.conflist", networkConfig)
	write(t, "/etc/kubernetes/kubelet.yaml", kubeletConfig)
	startContainerd(t)
	run(t, "ctr", "--namespace=k8s.io", "images", "import", "--local", emptyImage(t))
	const layer = "/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots/1/fs"
	fillLayer(t, layer)
	install(t, layer)
	log := daemon(t, tool("kubelet/kubelet"), "--config=/etc/kubernetes/kubelet.yaml")
	await(t, log, "Started kubelet", log)
})

// pod returns a host that runs each script in a new pod with the given manifest.
func pod(t *testing.T, uid int, manifest string) host {
	startKubelet(t)
	return func(t *testing.T, script string) string {
		t.Helper()
		// The kubelet expands $(NAME) in a command, and turns $$ into $.
		script = strings.ReplaceAll(prelude+script, "$", "$$")
		command, err := json.Marshal([]string{"sh", "-c", `sh -c "$0"; echo "exit status $?"`, script})
		if err != nil {
			t.Fatal(err)
		}
		name := strings.ToLower(rand.Text())
		text := strings.Replace(strings.Replace(manifest, "worker", name, 1), "IMAGE", imageName, 1) +
			fmt.Sprintf("        runAsUser: %d\n        runAsGroup: %[1]d\n      command: %s\n  restartPolicy: Never\n", uid, command)
		// The kubelet ignores a file whose name begins with a dot, so it never reads half a pod.
		write(t, manifests+"/.draft", text)
		run(t, "mv", manifests+"/.draft", manifests+"/"+name)

		log := await(t, "/var/log/pods/default_"+name+"*/worker/0.log", "F exit status ", "/run/kubelet.log")
		out := regexp.MustCompile(`(?m)^\S+ std(out|err) F ?`).ReplaceAllString(log, "")
		if !strings.HasSuffix(out, "exit status 0\n") {
			t.Fatalf("%s\n%s", text, out)
		}
		return out
	}
}

func TestPodUnchanged(t *testing.T) {
	needHost(t, "kubernetes")
	eachUser(t, func(t *testing.T, uid int) {
		h := pod(t, uid, unchangedPod)
		// Unlike Docker, a kubelet gives a container no seccomp filter unless it is asked to.
		message := wantRefusal(t, h, "Kubernetes", "hostUsers: false", "procMount: Unmasked", "appArmorProfile: {type: Unconfined}")
		omits(t, message, "seccompProfile", "--security-opt")
		wantFallback(t, h)
	})
}

func TestPodWithNamespaces(t *testing.T) {
	needHost(t, "kubernetes")
	eachUser(t, func(t *testing.T, uid int) {
		h := pod(t, uid, recipe(t, podRecipe))
		wantNamespaces(t, h)
		wantReview(t, h, "sandbox run ")
	})
}
