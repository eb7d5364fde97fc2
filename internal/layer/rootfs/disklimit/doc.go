// Package disklimit keeps a sandbox's disk limit by measuring, since only root
// could set a quota.
//
// Only a count, which is a walk of the sandbox's directories, can end in a
// kill. A count costs by the number of files, so two cheap gauges say when one
// is needed:
//
//   - How much the file system has filled. Other programs' writes inflate this,
//     and their deletions can hide growth.
//   - How much the sandbox's processes have written. Writes to grants and to
//     files since deleted inflate this, and it misses empty files.
//
// When the gauges say that the limit may have been passed, the sandbox is
// paused and counted, so the length of the walk adds nothing to the overshoot. A
// gauge that the last count proved wrong is believed only when the other agrees.
// A survey, which is a count in the background with no pause, takes a small
// share of the time and finds what both gauges miss.
package disklimit
