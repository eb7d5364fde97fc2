package view

import (
	"cmp"
	"os"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
)

// addSettings gives the private home the caller's settings.
func (b *builder) addSettings() {
	home := b.CallerHome()
	if b.toolchains == nil || home == "" {
		return
	}
	identity := gitIdentity(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config")+"/git/config", home+"/.gitconfig")
	p := b.Home + "/.gitconfig"
	if n := b.nodes.Cover(p); identity != nil && (n == nil || n.Kind == Private) {
		b.nodes[p] = &Node{Path: p, Kind: File, Mode: 0o644, Content: identity}
	}
}

// gitIdentity returns a git configuration with only the user's name and email.
func gitIdentity(files ...string) []byte {
	var lines string
	for _, name := range files {
		f, err := resolve(name)
		if err != nil {
			continue
		}
		data, _ := readSmall(f.path)
		for e := range gitdata.Settings(data) {
			if e.Section == "user" && (e.Key == "name" || e.Key == "email") {
				lines += "\t" + e.Key + " = " + quote(e.Value) + "\n"
			}
		}
	}
	if lines == "" {
		return nil
	}
	return []byte("[user]\n" + lines)
}
