// Package app runs a command through Run and through Wrap. Its init leaves a
// mark in the file that the linker names.
package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/sandbox/sandbox"
)

var Marks string

func init() {
	if f, err := os.OpenFile(Marks, os.O_WRONLY|os.O_APPEND, 0); err == nil {
		f.WriteString("init ")
		f.Close()
	}
}

func Main() {
	sb, err := sandbox.New()
	if err != nil {
		fmt.Println(errors.Is(err, sandbox.ErrUnsupported), err)
		return
	}
	defer sb.Close()
	res, err := sb.Run(context.Background(), sandbox.Shell("printf run"))
	if err != nil {
		panic(err)
	}
	cmd := exec.Command("printf", "wrap")
	if err := sb.Wrap(cmd); err != nil {
		panic(err)
	}
	out, err := cmd.CombinedOutput()
	fmt.Printf("%s %v %s %v\n", res.Stdout, res.Layers, out, err)
}
