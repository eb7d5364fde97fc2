// Runs one script through an MCP server with the TypeScript SDK's client, and
// closes that client as any program would.
//
//   node client.cjs SCRIPT SERVER [ARG...]
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

async function main([script, command, ...args]) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(new StdioClientTransport({ command, args, env: process.env }));
  const call = { name: "run", arguments: { command: script, timeout_seconds: 600 } };
  const result = await client.callTool(call, undefined, { timeout: 600_000 });
  const start = Date.now();
  await client.close();
  const took = Date.now() - start;
  // The SDK sends SIGKILL after four seconds.
  console.log(`${took < 4000 ? "closed" : "killed"} in ${took} ms`);
  process.exitCode = result.structuredContent.exit_code;
}

main(process.argv.slice(2));
