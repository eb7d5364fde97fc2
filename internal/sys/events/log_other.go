//go:build !unix

package events

import "io/fs"

const noFollow = 0

func checkOwn(fs.FileInfo) error { return nil }
