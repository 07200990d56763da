// Uses a server through the official TypeScript SDK, and prints what it saw as JSON.
// Arguments: auto|legacy, then stdio and an argv, or http or sse and a URL.
const peer = require("node:module").createRequire(require("node:path").resolve(process.env.PEERS, "package.json"));
const { Client, SSEClientTransport, StreamableHTTPClientTransport } = peer("@modelcontextprotocol/client");
const { StdioClientTransport } = peer("@modelcontextprotocol/client/stdio");

async function main(mode, kind, where, ...args) {
  const transport =
    kind === "stdio"
      ? new StdioClientTransport({ command: where, args })
      : new (kind === "sse" ? SSEClientTransport : StreamableHTTPClientTransport)(new URL(where));
  const client = new Client(
    { name: "official", version: "1" },
    { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode } },
  );
  client.setRequestHandler("elicitation/create", async () => ({ action: "accept", content: { ok: true } }));
  await client.connect(transport);
  const progress = [];
  // It also reports each round of a stateless elicitation as progress, with a message.
  const onprogress = (event) => event.message || progress.push(event.progress);
  const seen = {
    version: client.getNegotiatedProtocolVersion(),
    tools: await client.listTools(),
    add: await client.callTool({ name: "add", arguments: { a: 1, b: 2 } }),
    count: await client.callTool({ name: "count" }, { onprogress }),
    book: await client.callTool({ name: "book" }),
    fail: await client.callTool({ name: "fail" }),
    resource: await client.readResource({ uri: "shop://items/tea" }),
    prompt: await client.getPrompt({ name: "greet", arguments: { name: "Ann" } }),
    progress,
  };
  await client.close();
  console.log(JSON.stringify(seen));
}

main(...process.argv.slice(2));
