// How a person connects a client to this gateway.

import { hasProof, send } from "./api.js";
import { card, code, h, heading, link, snippet } from "./dom.js";
import { pretty } from "./format.js";

export async function ownConnectPage() {
  const { signInUrl } = await (await send("me/login")).json();
  const base = signInUrl ?? new URL(".", location.href).href.slice(0, -1);
  const needsKey = !signInUrl && hasProof();
  const entry = { url: `${base}/mcp`, headers: needsKey ? { Authorization: "Bearer KEY" } : undefined };
  const credential = signInUrl
    ? h("p.muted", "The client opens a browser, where you log in and allow it. It is then listed under ", link("Clients", "clients"), ".")
    : needsKey && h("p.muted", "Replace ", code("KEY"), " with the key that you logged in with.");
  return [
    heading("Connect"),
    card("Any MCP client", h("p", "Add this address as a remote server:"), snippet(entry.url), h("p", "If the client has a file of servers, add this:"), snippet(pretty({ mcpServers: { toolscore: entry } })), credential),
    card(
      "If you have ToolScore installed",
      h("p", "This edits the client's file for you. In place of cursor, you can name claude-code, claude-desktop, vscode and others."),
      snippet(`${needsKey ? "TOOLSCORE_KEY=KEY " : ""}toolscore connect cursor --url ${base}`),
    ),
    h("p.muted", "If a server needs your own token or login, enter it under ", link("Credentials", "credentials"), "."),
  ];
}
