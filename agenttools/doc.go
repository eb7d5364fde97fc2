// Package agenttools gives a model the tools of a coding agent, all confined by one sandbox
// session.
package agenttools
