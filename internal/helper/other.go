//go:build !linux || !(amd64 || arm64)

package helper

import "runtime"

// Obstacle says why no helper can be started.
func Obstacle() string {
	return "only linux/amd64 and linux/arm64 are supported, not " + runtime.GOOS + "/" + runtime.GOARCH
}
