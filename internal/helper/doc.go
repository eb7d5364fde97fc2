// Package helper turns a re-executed copy of the running binary into a
// sandbox's first process. Go cannot run code between fork and exec, and a
// library cannot ask for a hook in main, so it takes over in this package's
// init.
//
// Go initialises a package as soon as its imports are ready. This one imports
// only syscall, runtime, unsafe and wire, so it runs before os, and so before
// any package of the importer's that could have an effect. A test pins that.
//
// The helper knows no policy: it carries out the system calls that it is sent.
//
// It runs with the garbage collector off, so serving a request must allocate
// nothing: whatever did would stay for as long as the sandbox.
package helper
