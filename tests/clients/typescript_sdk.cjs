// The official TypeScript client, 1.x or 2.x: the same plan and the same report as python_sdk.py.
const plan = JSON.parse(process.argv[2]);
const sdk =
  plan.major === 1
    ? ["index", "streamableHttp", "stdio"].map((part) => require(`@modelcontextprotocol/sdk/client/${part}.js`))
    : [require("@modelcontextprotocol/client"), require("@modelcontextprotocol/client/stdio")];
const { Client, StreamableHTTPClientTransport, StdioClientTransport } = Object.assign({}, ...sdk);

async function main() {
  const transport = plan.url
    ? new StreamableHTTPClientTransport(new URL(plan.url), { requestInit: { headers: plan.headers } })
    : new StdioClientTransport(plan.stdio);
  const client = new Client({ name: "test", version: "1" }, plan.options);
  await client.connect(transport);
  const tools = (await client.listTools()).tools.map((tool) => tool.name);
  const results = [];
  for (const [name, args] of plan.calls) results.push(await client.callTool({ name, arguments: args }));
  const prompts = (await client.listPrompts()).prompts.map((prompt) => prompt.name);
  const [first] = (await client.listResources()).resources;
  const read = (await client.readResource({ uri: first.uri })).contents[0].text;
  const version = client.getNegotiatedProtocolVersion?.() ?? null;
  await client.close();
  console.log(JSON.stringify({ version, tools, results, prompts, read }));
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
