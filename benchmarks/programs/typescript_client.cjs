// An echo client on the official TypeScript SDK. It times calls as `Meter` does, and talks as worker.py does.
const spec = JSON.parse(process.argv[2]);
const load = require("node:module").createRequire(`${spec.peers}/`);
const { Client, StreamableHTTPClientTransport } = load("@modelcontextprotocol/client");
const { StdioClientTransport } = load("@modelcontextprotocol/client/stdio");

async function main() {
  const client = new Client({ name: "bench", version: "1" }, { versionNegotiation: { mode: { pin: spec.version } } });
  await client.connect(
    spec.url
      ? new StreamableHTTPClientTransport(new URL(spec.url))
      : new StdioClientTransport({ command: spec.command[0], args: spec.command.slice(1) }),
  );
  console.log("ready");
  for await (const line of require("node:readline").createInterface({ input: process.stdin })) {
    const start = performance.now();
    const deadline = start + Number(line) * 1000;
    let calls = 0;
    async function repeat() {
      do {
        const text = String(calls++);
        const result = await client.callTool({ name: "echo", arguments: { text } });
        if (result.content[0].text !== text) throw new Error(`got ${JSON.stringify(result)}, not ${text}`);
      } while (performance.now() < deadline);
    }
    await Promise.all(Array.from({ length: spec.concurrency }, repeat));
    console.log(String((calls * 1000) / (performance.now() - start)));
  }
  await client.close();
}

main();
