// Package einotools gives agents of the eino framework the tools of package agenttools, all
// confined by one sandbox session.
//
// # Let a model work
//
//	agent, err := adk.NewChatModelAgent(ctx, &adk.ChatModelAgentConfig{
//		Name:        "coder",
//		Model:       model,
//		ToolsConfig: einotools.Tools(agenttools.New(session)),
//	})
//
// # Use eino's own tools
//
// [Builtin] returns the tools of eino's file system middleware instead (ls, read_file, write_file,
// edit_file, glob, grep and execute), with the set's undo and diff beside them.
//
// # Use the backend
//
// [NewBackend] returns a filesystem.Backend that is also a filesystem.Shell, for whatever else in
// eino takes one, such as its skills. It returns errors as that interface asks, and eino's
// middleware ends the agent at the first. So give a model [Builtin], which sends errors to the
// model instead.
//
// # Limits
//
// A tool's error goes to the model, and starts with "Error: ". Calls run one at a time, in the
// order that the model made them. A command's output comes when it has ended, and is not streamed.
package einotools
