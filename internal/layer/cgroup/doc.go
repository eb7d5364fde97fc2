// Package cgroup is the layer that limits a sandbox's memory, CPU and number of
// processes. It creates, reads and removes control groups (cgroups(7)).
//
// Linux has two versions of them. In v2 there is one hierarchy of groups for all
// controllers. In v1 each controller may have a hierarchy of its own, and a hybrid
// host has both kinds. So one [Group] here can be several directories, one in each
// hierarchy that its limits need. The code calls each of those a place.
//
// The native backend uses three types. [Check] probes for a policy's limits and returns
// a [Layer], which has the row of the report. The Layer makes a [Sandbox] for each
// sandbox, and that makes a [Command] for each command, which adds the steps.
//
// Commands can read their limits: shown_linux.go says which directories they see.
//
// Beneath those is the [Group]. The microVM backend and package ebpf use groups
// directly, for the VMM and for socket hooks. The life of a group:
//
//  1. [Find] (parent_linux.go) chooses where groups will be made, normally beneath
//     the caller's own, and makes one there as a trial. layout_linux.go finds the
//     hierarchies, and delegate_linux.go enables the controllers on v2.
//  2. [Parent.Create] (group_linux.go) makes a group for one sandbox, and
//     [Group.Leaf] a child of it for each command of a session. [Group.Join] lets a
//     new process in.
//  3. [Group.Stats] and [Group.WatchOOM] (stats_linux.go) say which limits were
//     reached.
//  4. [Group.Remove] (remove_linux.go) kills what is left and removes the
//     directories.
//
// A group outlives a caller that is killed. So its owner holds a lock on its
// directory, which the kernel releases when the owner dies, and [Sweep] removes the
// groups whose lock is free. Unlike a recorded pid, a lock means the same in every
// PID namespace.
package cgroup
