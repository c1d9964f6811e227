import { get, path, post } from "./api.js";
import { action, badge, card, empty, fill, h, heading, link, notice, table } from "./dom.js";
import { count, difference, state } from "./format.js";

export const serversPage = (visit, name) => (name ? oneServer(visit, name) : allServers(visit));

const hasProcess = (server) => server.state !== "disabled" && !server.inner;

function restartButton(server, refresh) {
  const restart = async () => (await post(path("servers", server.name, "restart")), refresh());
  return hasProcess(server) && action(server.state === "idle" ? "Start" : "Restart", restart, "small", server.name);
}

async function allServers(visit) {
  const list = h(".stack");
  const load = () => Promise.all([get("servers"), get("manifest")]);
  const columns = [
    ["Server", "name", (each) => link(each.name, "servers", each.name)],
    ["State", "", (each) => [state(each.state), " ", changedBadge(each)]],
    ["Kind", "optional", (each) => each.kind],
    ["Tools", "number", (each) => each.tools ?? "–"],
    ["Restarts", "number.optional", (each) => each.restarts],
    ["Trouble", "wide.optional", (each) => each.error ?? each.warnings[0]],
    ["Action", "number.optional", (each) => restartButton(each, () => refresh())],
  ];
  const refresh = await visit.watch(2000, load, ([servers, manifest]) =>
    fill(
      list,
      manifest.rejectedEdit.length > 0 && notice(["The last edit of the manifest was not applied.", ...manifest.rejectedEdit].join("\n")),
      manifest.warnings.map((each) => notice(each, "warn")),
      servers.length ? table(columns, servers) : empty("There are no servers yet. Add one with ", h("code", "toolscore add"), "."),
    ),
  );
  return [heading("Servers"), list];
}

function changedBadge({ changes }) {
  const number = Object.keys(changes).length;
  return number > 0 && badge(`${number} withheld`, "bad");
}

export function pinningCard(tool, lines) {
  const advice = ["Its definition is not the one in mcp_tools.json (− pinned, + offered now). To accept it, run ", h("code", "toolscore sync"), "."];
  return card(`${tool} is withheld`, h("p.muted", advice), difference(lines));
}

async function oneServer(visit, name) {
  const about = h(".stack");
  const log = h("pre", { tabindex: 0, "aria-label": "Log" });
  const find = async () => (await get("servers")).find((each) => each.name === name) ?? null;
  const refresh = await visit.watch(2000, find, (server) => {
    if (!server) return fill(about, heading(name), empty("The manifest has no such server."));
    const facts = [server.kind, server.tools != null && count(server.tools, "tool"), count(server.restarts, "restart")];
    fill(
      about,
      heading(name, state(server.state), restartButton(server, () => refresh())),
      h("p.muted", [...facts, server.pids.length && `process ${server.pids.join(", ")}`].filter(Boolean).join(" · ")),
      server.error && notice(`${name} ${server.error}`),
      server.warnings.filter((each) => !each.includes("mcp_tools.json")).map((each) => notice(each, "warn")),
      Object.entries(server.changes).map(([tool, lines]) => pinningCard(tool, lines)),
    );
  });
  const read = () => get(path("servers", name, "logs"), { lines: 500 }).catch(() => []);
  await visit.watch(2000, read, (lines) => {
    const isAtEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 4;
    log.textContent = lines.join("\n") || "It has logged nothing yet.";
    if (isAtEnd) requestAnimationFrame(() => (log.scrollTop = log.scrollHeight));
  });
  return [about, card("Log", log)];
}
