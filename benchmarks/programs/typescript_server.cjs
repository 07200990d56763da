// An echo server on the official TypeScript SDK, at its fastest documented settings.
const spec = JSON.parse(process.argv[2]);
const load = require("node:module").createRequire(`${spec.peers}/`);
const { McpServer, createMcpHandler } = load("@modelcontextprotocol/server");
const z = load("zod");

// Over HTTP the SDK calls `build` for every request, so the schema is made once, out here.
const echo = { inputSchema: z.object({ text: z.string() }) };

function build() {
  const server = new McpServer({ name: "bench", version: "1" });
  server.registerTool("echo", echo, async ({ text }) => ({ content: [{ type: "text", text }] }));
  return server;
}

if (spec.transport === "stdio") {
  load("@modelcontextprotocol/server/stdio").serveStdio(build);
} else {
  const handler = load("@modelcontextprotocol/node").toNodeHandler(createMcpHandler(build, { responseMode: "json" }));
  require("node:http").createServer({ keepAliveTimeout: 120_000 }, handler).listen(spec.port, "127.0.0.1");
}
