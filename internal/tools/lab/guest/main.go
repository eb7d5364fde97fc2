//go:build linux

// Guest runs inside the lab's machine: it sets the system up, runs the job's
// tests and powers off.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/tools/lab/job"
)

func main() {
	// An error here goes to the console, which the lab prints when it gets no verdict.
	if err := serve(); err != nil {
		log.Fatal(err)
	}
	log.Fatal(unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF))
}

func serve() error {
	spec, err := os.ReadFile(job.Spec)
	if err != nil {
		return fmt.Errorf("this program runs only in the lab's guest: %w", err)
	}
	var j job.Job
	if err := json.Unmarshal(spec, &j); err != nil {
		return err
	}
	if err := setUp(j); err != nil {
		return err
	}
	out, err := openPort(job.OutputPort)
	if err != nil {
		return err
	}
	verdict, err := openPort(job.VerdictPort)
	if err != nil {
		return err
	}
	word := job.Passed
	if !runTests(j, out) {
		word = job.Failed
	}
	_, err = io.WriteString(verdict, word)
	return err
}

// openPort returns a port in blocking mode, in which a write returns only once
// the host has the data.
func openPort(name string) (*os.File, error) {
	for range 500 { // ports get their names some time after the driver loads
		files, _ := filepath.Glob("/sys/class/virtio-ports/*/name")
		for _, file := range files {
			if text, _ := os.ReadFile(file); strings.TrimSpace(string(text)) == name {
				fd, err := unix.Open("/dev/"+filepath.Base(filepath.Dir(file)), unix.O_WRONLY|unix.O_CLOEXEC, 0)
				return os.NewFile(uintptr(fd), name), err
			}
		}
		time.Sleep(20 * time.Millisecond)
	}
	return nil, errors.New("no virtio port named " + name)
}
