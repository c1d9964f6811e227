// The list of servers, and the page of one server.

import { get, orNullIfMissing, path, post } from "./api.js";
import { action, badge, card, empty, fill, h, heading, link, notice, table, withCode } from "./dom.js";
import { filteredLink } from "./filters.js";
import { count, state } from "./format.js";
import { changeCard, getChanges } from "./pins.js";

const LOG_LINES = 500;
const WHOLE_LOG = 1_000_000; // more lines than the gateway keeps

export const serversPage = (visit, name) => (name ? oneServer(visit, name) : allServers(visit));

function restartButton(server, refresh) {
  if (server.state === "disabled" || server.inner) return null; // it has no process
  const restart = async () => {
    await post(path("servers", server.name, "restart"));
    await refresh();
  };
  return action(server.state === "idle" ? "Start" : "Restart", restart, "small", server.name);
}

/** Its warnings, without those about changed tools, which the page shows in full. */
const otherWarnings = (server) => server.warnings.filter((each) => !each.includes("is not the one in mcp_tools.json"));

async function allServers(visit) {
  const list = h(".stack");
  const load = () => Promise.all([get("servers"), get("manifest")]);
  const columns = [
    ["Server", "name", (each) => link(each.name, "servers", each.name)],
    ["State", "", (each) => [state(each.state), " ", changedBadge(each)]],
    ["Kind", "optional", (each) => each.kind],
    ["Tools", "number", (each) => each.tools ?? "–"],
    ["Restarts", "number.optional", (each) => each.restarts],
    ["Trouble", "muted.wrapped.optional", troubleOf],
    ["Action", "number.optional", (each) => restartButton(each, () => refresh())],
  ];
  const refresh = await visit.watch(2000, load, ([servers, manifest]) =>
    fill(
      list,
      manifest.rejectedEdit.length > 0 && notice(["The last edit of the manifest was not applied.", manifest.rejectedEdit.map((each) => ["\n", withCode(each)])]),
      manifest.warnings.map((each) => notice(withCode(each), "warn")),
      servers.length ? table(columns, servers) : empty(withCode("There are no servers yet. Add one with `toolscore add`.")),
    ),
  );
  return [heading("Servers"), list];
}

function changedBadge({ changes }) {
  const number = Object.keys(changes).length;
  return number > 0 && badge(`${number} withheld`, "bad");
}

function troubleOf(server) {
  const excerpt = (text) => text && h(".excerpt", { title: text }, withCode(text));
  if (server.error) return excerpt(server.error);
  if (Object.keys(server.changes).length > 0) return link("Review what has changed", "servers", server.name);
  return excerpt(server.warnings[0]);
}

async function oneServer(visit, name) {
  const about = h(".stack");
  const log = h(".stack");
  const load = async () => {
    const server = (await get("servers")).find((each) => each.name === name);
    const hasChanges = server && Object.keys(server.changes).length > 0;
    return { server, changes: hasChanges ? await getChanges(name) : [] };
  };
  const refresh = await visit.watch(2000, load, ({ server, changes }) => {
    log.hidden = !server;
    if (!server) return fill(about, heading(name), empty("The manifest has no such server."));
    fill(
      about,
      heading(name, state(server.state), restartButton(server, () => refresh())),
      facts(server),
      server.error && notice(withCode(`${name} ${server.error}`)),
      otherWarnings(server).map((each) => notice(withCode(each), "warn")),
      changes.map((change) => changeCard(name, change)),
    );
  });
  fill(log, await logCard(visit, name));
  return [about, log];
}

function facts({ name, kind, tools, restarts, pids }) {
  return h(
    ".row.spaced.muted",
    h("span", kind),
    h("span", count(restarts, "restart")),
    pids.length > 0 && h("span", `process ${pids.join(", ")}`),
    tools != null && filteredLink(count(tools, "tool"), "tools", { server: name }),
    filteredLink("Its report", "report", { server: name }),
    filteredLink("Its calls", "calls", { server: name }),
  );
}

async function logCard(visit, name) {
  const log = h("pre", { tabindex: 0, "aria-label": "Log" });
  const more = h(".row");
  let limit = LOG_LINES;
  const load = async () => {
    const lines = (await orNullIfMissing(get(path("servers", name, "logs"), { lines: Math.min(limit + 1, WHOLE_LOG) }))) ?? [];
    return { lines: lines.slice(-limit), isCut: lines.length > limit };
  };
  const showWhole = () => {
    limit = WHOLE_LOG;
    return refresh();
  };
  const refresh = await visit.watch(2000, load, ({ lines, isCut }) => {
    const isAtEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 4;
    log.textContent = lines.join("\n") || "It has logged nothing yet.";
    if (isAtEnd) requestAnimationFrame(() => (log.scrollTop = log.scrollHeight));
    fill(more, isCut && [h("span.muted", `These are the last ${LOG_LINES} lines.`), action("Show the whole log", showWhole, "small")]);
  });
  return card("Log", more, log);
}
