// Package openaitools gives OpenAI's Go SDK the tools of package agenttools, all confined by one
// sandbox session.
//
// # Let a model work
//
// [Toolbox.Run] offers the tools through the Responses API, and answers the model's calls until
// it stops making them:
//
//	tools := openaitools.Tools(agenttools.New(session))
//	response, err := tools.Run(ctx, client, params)
//
// [Tools] offers the whole set as functions. [Builtin] offers OpenAI's own shell and apply_patch
// tools, which its models are trained on, with functions for the rest.
//
// # Write your own loop
//
// Put [Toolbox.Params] in each request. [Toolbox.Answer] turns a response's calls into the next
// request's input:
//
//	input, err := tools.Answer(ctx, response.Output)
//
// For Chat Completions, use [Toolbox.ChatParams] and [Toolbox.AnswerChat].
//
// # Limits
//
// A tool's error goes to the model, and starts with "Error: ". Calls run one at a time, in the
// order that the model made them. The shell merges a command's two streams, so the built-in tool
// has both as stdout, and the sandbox's notes as stderr.
package openaitools
