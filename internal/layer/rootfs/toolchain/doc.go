// Package toolchain finds what the programs on the caller's PATH need in order to run: their
// symlinks, interpreters, loaders, libraries, installations, variables and caches.
//
// It only reads. It runs no program, and it follows nothing that lies in a directory which
// commands write to, because an earlier command may have planted it there. Package view decides
// how each thing that is found appears in a sandbox.
package toolchain
