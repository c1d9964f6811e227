// The Connect page: how to connect a client, and the agents with their policies.

import { get } from "./api.js";
import { card, code, h, heading, notice, snippet, table, withCode } from "./dom.js";
import { pretty, state } from "./format.js";

const describeValue = (value) => (value.then ? `${value.then} ${value.tool ?? "*"} when ${value.when ?? true}` : value);
const describePolicy = (policy) => Object.entries(policy).map(([key, value]) => `${key}: ${[value].flat().map(describeValue).join(", ")}`).join("; ");

const AGENTS = [
  ["Agent", "short", (each) => each.name],
  ["State", "", (each) => state(each.state)],
  ["Tools", "number.optional", (each) => (each.state === "revoked" ? "–" : each.tools.toLocaleString())],
  ["Policy", "muted.wrapped", (each) => describePolicy(each.policy) || (each.name === "default" ? "everything" : "the built-ins")],
];

export async function connectPage() {
  const [manifest, agents] = await Promise.all([get("manifest"), get("agents")]);
  const base = new URL(".", location.href).href;
  const [command, ...args] = manifest.stdio;
  const byUrl = { mcpServers: { toolscore: { url: `${base}mcp`, headers: { Authorization: "Bearer KEY" } } } };
  return [
    heading("Connect", h("span.muted", `ToolScore ${manifest.version}`)),
    h(
      ".columns",
      card(
        "A client that takes a URL",
        snippet(pretty(byUrl)),
        h("p.muted", "Replace ", code("KEY"), " with an agent's key. ", code("toolscore launch"), " shows the default agent's, and ", code("toolscore agents add NAME"), " prints a new agent's.", manifest.jwt && " A token from your identity provider works too."),
        h("p.muted", "The address ", code("/mcp/registry"), " offers only a few tools, which find and call all the others. Either address takes ", code("?workspace=NAME"), " and ", code("?run=LABEL"), "."),
      ),
      command &&
        card(
          "A client on the gateway's machine",
          h("p", "Run ", code("toolscore connect CLIENT"), " for claude-desktop, claude-code, cursor or vscode. For another client, add this to its file of servers. ", code("toolscore connect"), " alone prints the same entry with your PATH added."),
          snippet(pretty({ mcpServers: { toolscore: { command, args, env: manifest.stdioEnv } } })),
        ),
    ),
    card(
      "Over REST",
      snippet(`curl -H "Authorization: Bearer $KEY" -d '{"name": "value"}' ${base}api/v1/tools/TOOL`),
      h("p.muted", "The ", h("a", { href: "docs" }, "API reference"), " has every route and tool."),
    ),
    h("h2", "Agents"),
    manifest.warnings.filter((each) => each.startsWith("agents.")).map((each) => notice(withCode(each), "warn")),
    table(AGENTS, agents),
  ];
}
