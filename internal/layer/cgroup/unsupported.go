//go:build !linux

package cgroup

import (
	"errors"
	"os"

	"github.com/sandbox/sandbox/internal/spec"
)

// Only Linux has cgroups: elsewhere no Parent or Group is ever made.
type (
	Parent struct{}
	Group  struct{}
)

func notLinux() error {
	return &spec.UnsupportedError{Layer: spec.Cgroup, Cause: errors.New("cgroups exist only on Linux")}
}

func Find(Limits) (*Parent, error)      { return nil, notLinux() }
func FindReady(Limits) (*Parent, error) { return nil, notLinux() }
func Unified() (*Group, error)          { return nil, notLinux() }
func Sweep()                            {}

func (*Parent) String() string                { return "" }
func (*Parent) Create(Limits) (*Group, error) { return nil, notLinux() }

func (*Group) Leaf() (*Group, error)                  { return nil, notLinux() }
func (*Group) Join() (tasks []*os.File, dir *os.File) { return nil, nil }
func (*Group) Path() string                           { return "" }
func (*Group) AddProcess(int) error                   { return notLinux() }
func (*Group) Stats() (Stats, error)                  { return Stats{}, notLinux() }
func (*Group) WatchOOM(func()) (stop func())          { return func() {} }
func (*Group) Kill() error                            { return notLinux() }
func (*Group) Remove() error                          { return notLinux() }
