// The list of workspaces, and the files of one workspace.

import { api, download, get, path } from "./api.js";
import { action, card, empty, fill, h, heading, link, table } from "./dom.js";
import { fileView, folderView } from "./files.js";
import { state } from "./format.js";
import { readable } from "./names.js";
import { workspaceBar, workspaceRoute } from "./workspace_bar.js";

const COLUMNS = [
  ["Workspace", "name", (each) => link(each.name, "workspaces", each.agent, each.name)],
  ["Agent", "short", (each) => each.agent],
  ["State", "optional", (each) => state(each.state)],
  ["Checkpoints", "", (each) => link("History", "history", each.agent, each.name)],
  ["Folder", "wide.optional", (each) => (each.project ? "your own project" : "in ToolScore's home")],
];

export const workspacesPage = (visit, agent, ...rest) => (agent ? browse(visit, agent, ...rest) : allWorkspaces(visit));

async function allWorkspaces(visit) {
  const list = h(".stack");
  const none = () => empty("There are no workspaces yet. An agent gets one when it first uses code, shell, files or the browser.");
  await visit.watch(3000, () => get("workspaces"), (all) => fill(list, all.length ? table(COLUMNS, all) : none()));
  return [heading("Workspaces"), list];
}

async function browse(visit, agent, name, ...parts) {
  const route = workspaceRoute(agent, name);
  const file = `${route}/files/${path(...parts)}`;
  const to = (text, ...further) => link(readable(text), "workspaces", agent, name, ...further);
  const trail = [to(name), parts.map((part, index) => [" / ", to(part, ...parts.slice(0, index + 1))])];
  const response = await api(file);
  const isFolder = !response.headers.has("content-disposition");
  const save = isFolder
    ? action("Export the workspace", () => download(`${name}.zip`, `${route}/export`, { format: "zip" }), "small")
    : action("Download", () => download(readable(parts.at(-1)), file), "small");
  const content = isFolder
    ? await folderView(visit, file, await response.json(), (entry) => to(entry, ...parts, entry))
    : card(null, await fileView(response, parts.at(-1)));
  return [heading(trail, h("span.muted", `of ${agent}`), save), workspaceBar(agent, name, "Files"), content];
}
