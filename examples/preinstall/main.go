// Command preinstall prepares an image once and runs many tasks in it. It installs
// a local .deb, saves the result, and starts parallel runs from the saved image,
// each offline and in a throwaway copy.
//
//	go run ./examples/preinstall -image debian:13 -deb tool.deb -save ./prepared -- tool --version
//
// A later call with the same -save directory skips the installation.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"sync"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/rootfs/oci"
)

type job struct {
	image, store, deb, saved string
	tasks                    int
	command                  []string
}

func main() {
	var j job
	flag.StringVar(&j.image, "image", "debian:13", "the image to start from")
	flag.StringVar(&j.store, "store", "", "the image store, if not the default")
	flag.StringVar(&j.deb, "deb", "", "the package to install")
	flag.StringVar(&j.saved, "save", "prepared", "the directory of the prepared image")
	flag.IntVar(&j.tasks, "n", 16, "the number of parallel runs")
	flag.Parse()
	j.command = flag.Args()
	if j.deb == "" || len(j.command) == 0 || j.tasks < 1 {
		fmt.Fprintln(os.Stderr, "usage: preinstall [flags] -deb FILE -- COMMAND [ARG...]")
		flag.PrintDefaults()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := j.run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (j job) run(ctx context.Context, out io.Writer) error {
	if _, err := os.Stat(j.saved); errors.Is(err, fs.ErrNotExist) {
		if err := j.prepare(ctx); err != nil {
			return err
		}
	}
	sb, err := sandbox.New(sandbox.WithOverlay(rootfs.Dir(j.saved)), sandbox.WithTimeout(10*time.Minute))
	if err != nil {
		return err
	}
	defer sb.Close()

	results, errs := make([]*sandbox.Result, j.tasks), make([]error, j.tasks)
	var wg sync.WaitGroup
	for i := range j.tasks {
		wg.Go(func() {
			cmd := sandbox.Cmd{Args: j.command, Env: []string{fmt.Sprint("TASK=", i)}, MergeOutput: true}
			results[i], errs[i] = sb.Run(ctx, cmd)
			if errs[i] == nil {
				errs[i] = results[i].Err()
			}
		})
	}
	wg.Wait()
	for i, res := range results {
		if res != nil {
			fmt.Fprintf(out, "task %d: exit %d: %q\n", i, res.ExitCode, res.Stdout)
		}
	}
	return errors.Join(errs...)
}

// prepare installs the package and saves the image. It runs dpkg as root inside the
// sandbox, which does not require root on the host.
func (j job) prepare(ctx context.Context) error {
	deb, err := os.Open(j.deb)
	if err != nil {
		return err
	}
	defer deb.Close()
	img, err := oci.Open(ctx, j.image, oci.WithStore(j.store))
	if err != nil {
		return err
	}
	sb, err := sandbox.New(sandbox.WithOverlay(img), sandbox.WithUser("root"))
	if err != nil {
		return err
	}
	defer sb.Close()
	session, err := sb.Open(ctx)
	if err != nil {
		return err
	}
	defer session.Close()

	install := sandbox.Shell("cat >/tmp/package.deb && dpkg --install /tmp/package.deb && rm /tmp/package.deb")
	install.Stdin = deb
	res, err := session.Run(ctx, install)
	if err == nil {
		err = res.Err()
	}
	if err != nil {
		return fmt.Errorf("install %s: %w", j.deb, err)
	}
	_, err = session.Save(ctx, j.saved)
	return err
}
