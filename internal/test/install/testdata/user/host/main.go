// Host calls a plugin's Main, on the thread that its second argument names.
package main

import (
	"os"
	"plugin"
	"runtime"
)

// Keeps main on the main thread, and every other goroutine off it.
func init() { runtime.LockOSThread() }

func main() {
	if os.Args[2] == "main" {
		call()
		return
	}
	done := make(chan struct{})
	go func() { call(); close(done) }()
	<-done
}

func call() {
	p, err := plugin.Open(os.Args[1])
	if err != nil {
		panic(err)
	}
	f, err := p.Lookup("Main")
	if err != nil {
		panic(err)
	}
	f.(func())()
}
