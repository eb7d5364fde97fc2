// Package disklimit enforces a sandbox's disk limit by measuring, since only root can
// set a file system quota.
//
// The exact measurement is a count: a walk of the sandbox's directories. Only a count
// can lead to a kill. Its cost grows with the number of files, so two cheap estimates,
// called gauges, decide when one is needed:
//
//   - How much fuller the file system has become, from statfs(2). Other programs'
//     writes inflate this, and their deletions can hide growth.
//   - How much the sandbox's processes have written, from /proc/PID/io. Writes to
//     grants and to files since deleted inflate this, and it misses empty files.
//
// When the gauges suggest that the limit has been passed, the sandbox is paused and
// counted, so that it cannot keep writing during the walk. If a count shows that a gauge
// overestimated, that gauge triggers the next count only when the other agrees.
//
// A survey is a count in the background, without a pause. Surveys take a small share of
// the time, and find the growth that both gauges miss.
package disklimit
