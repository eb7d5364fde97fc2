// Package anthropictools gives the tool runner of Anthropic's Go SDK the tools of package
// agenttools, all confined by one sandbox session.
//
// # Let a model work
//
//	set := agenttools.New(session)
//	runner := client.Beta.Messages.NewToolRunner(anthropictools.Tools(set), params)
//	message, err := runner.RunToCompletion(ctx)
//
// # Use Anthropic's own tools
//
// Claude is trained on a bash tool and a text editor. [Builtin] returns those, and the definitions
// that the request needs for them:
//
//	tools, definitions := anthropictools.Builtin(set)
//	params.Tools = definitions
//	runner := client.Beta.Messages.NewToolRunner(tools, params)
//
// # Replace the SDK's toolset
//
// The SDK's package agenttoolset runs bash on the host, unconfined. Put [AgentToolset] in the place
// of its BetaAgentToolset20260401.
//
// # Limits
//
// A tool's error goes to the model as a result with is_error set. A command that fails is not an
// error. The runner makes the calls of one message at the same time, so they have no order.
// Only text files can be read, and no images or PDFs.
package anthropictools
