import { admin, download, get, path } from "./api.js";
import { action, card, empty, fill, h, heading, link, table } from "./dom.js";
import { count, fileSize, state } from "./format.js";
import { longText } from "./results.js";

const LARGEST_PREVIEW = 4 * 2 ** 20;
const ENTRIES_SHOWN = 1000;
const PICTURES = { png: "png", jpg: "jpeg", jpeg: "jpeg", gif: "gif", webp: "webp" };

const COLUMNS = [
  ["Workspace", "name", (each) => link(each.name, "workspaces", each.agent, each.name)],
  ["Agent", "", (each) => each.agent],
  ["State", "", (each) => state(each.state)],
  ["Folder", "wide.optional", (each) => (each.project ? "your own project" : "in the home")],
];

export const workspacesPage = (visit, agent, ...rest) => (agent ? browse(agent, ...rest) : allWorkspaces(visit));

async function allWorkspaces(visit) {
  const list = h(".stack");
  const none = () => empty("There are no workspaces yet. An agent gets one when it first uses code, shell, files or the browser.");
  await visit.watch(3000, () => get("workspaces"), (all) => fill(list, all.length ? table(COLUMNS, all) : none()));
  return [heading("Workspaces"), list];
}

async function browse(agent, name, ...parts) {
  const route = path("agents", agent, "workspaces", name);
  const file = `${route}/files/${path(...parts)}`;
  const to = (text, ...further) => link(text, "workspaces", agent, name, ...further);
  const trail = [to(name), parts.map((part, index) => [" / ", to(part, ...parts.slice(0, index + 1))])];
  const response = await admin(file);
  const isFolder = !response.headers.has("content-disposition");
  const save = isFolder
    ? action("Export the workspace", () => download(`${name}.zip`, `${route}/export`, { format: "zip" }), "small")
    : action("Download", () => download(parts.at(-1), file), "small");
  const content = isFolder ? folder(await response.json(), (entry) => to(entry, ...parts, entry)) : card(null, await preview(response, parts.at(-1)));
  return [heading(trail, h("span.muted", `of ${agent}`), save), content];
}

function folder(entries, linkTo) {
  const isFolder = (each) => each.type === "folder";
  const columns = [
    ["Name", "name", (each) => [each.type === "other" ? each.name : linkTo(each.name), isFolder(each) && "/"]],
    ["Type", "wide.optional", (each) => each.type],
    ["Size", "number", (each) => (each.size == null ? "" : fileSize(each.size))],
  ];
  const sorted = entries.toSorted((one, other) => isFolder(other) - isFolder(one) || one.name.localeCompare(other.name));
  const rest = entries.length - ENTRIES_SHOWN;
  if (!entries.length) return empty("This folder is empty.");
  return [table(columns, sorted.slice(0, ENTRIES_SHOWN)), rest > 0 && h("p.muted", `And ${count(rest, "other")}.`)];
}

/** HTML and SVG are shown as their source. */
async function preview(response, name) {
  const size = Number(response.headers.get("content-length"));
  if (size > LARGEST_PREVIEW) {
    response.body.cancel();
    return h("p.muted", `At ${fileSize(size)}, it is too large to show here.`);
  }
  const bytes = new Uint8Array(await response.arrayBuffer());
  const extension = name.split(".").at(-1).toLowerCase();
  if (Object.hasOwn(PICTURES, extension)) {
    const reader = new FileReader();
    reader.readAsDataURL(new Blob([bytes], { type: `image/${PICTURES[extension]}` }));
    await new Promise((resolve) => (reader.onloadend = resolve));
    return h("img.result", { src: reader.result, alt: name });
  }
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()] ?? "utf-8";
  const text = new TextDecoder(encoding).decode(bytes);
  return text.includes("\0") ? h("p.muted", `It is not text (${fileSize(size)}).`) : longText(text, "whole");
}
