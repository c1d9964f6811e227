// A workspace's folders and files.

import { get } from "./api.js";
import { empty, fill, h, lastPageOffset, pager, table } from "./dom.js";
import { count, fileSize } from "./format.js";
import { readable } from "./names.js";
import { longText, picture } from "./results.js";

const LARGEST_SHOWN = 4 * 2 ** 20;
const PAGE = 100;
const PICTURES = { png: "png", jpg: "jpeg", jpeg: "jpeg", gif: "gif", webp: "webp" };

const isFolder = (entry) => entry.type === "folder";
const collator = new Intl.Collator(undefined, { numeric: true });
const foldersFirst = (one, other) => isFolder(other) - isFolder(one) || collator.compare(one.name, other.name);

/** Keeps the folder at `route` fresh. `first` is its entries as they were just loaded. */
export async function folderView(visit, route, first, linkTo) {
  const columns = [
    ["Name", "name.wrapped", (each) => [each.type === "other" ? readable(each.name) : linkTo(each.name), isFolder(each) && "/"]],
    ["Type", "muted.optional", (each) => each.type],
    ["Size", "number", (each) => (each.size == null ? "" : fileSize(each.size))],
  ];
  const list = h(".stack");
  const filter = h("input.grow", { type: "search", placeholder: "Part of a name", "aria-label": "Filter the names", oninput: () => draw(0) });
  let [entries, offset] = [null, 0];

  function draw(wantedOffset) {
    const wanted = filter.value.trim().toLowerCase();
    const matching = entries.filter((each) => readable(each.name).toLowerCase().includes(wanted));
    if (!matching.length) return fill(list, empty(entries.length ? "No name matches." : "This folder is empty."));
    offset = Math.min(wantedOffset, lastPageOffset(matching.length, PAGE));
    fill(list, table(columns, matching.slice(offset, offset + PAGE)), pager(offset, PAGE, matching.length, draw, count(matching.length, "item")));
  }

  const milliseconds = 2000 + first.length / 2; // a huge folder is listed less often
  await visit.watch(milliseconds, () => (entries ? get(route) : first), (loaded) => {
    entries = loaded.toSorted(foldersFirst);
    draw(offset);
  });
  return [h(".row", filter), list];
}

/** HTML and SVG are shown as their source. */
export async function fileView(response, name) {
  const size = Number(response.headers.get("content-length"));
  if (size > LARGEST_SHOWN) {
    response.body.cancel();
    return h("p.muted", `At ${fileSize(size)}, it is too large to show here.`);
  }
  const bytes = new Uint8Array(await response.arrayBuffer());
  const extension = name.split(".").at(-1).toLowerCase();
  if (Object.hasOwn(PICTURES, extension)) {
    const reader = new FileReader();
    reader.readAsDataURL(new Blob([bytes], { type: `image/${PICTURES[extension]}` }));
    await new Promise((resolve) => (reader.onloadend = resolve));
    return picture(reader.result, readable(name));
  }
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()] ?? "utf-8";
  const text = new TextDecoder(encoding).decode(bytes);
  return text.includes("\0") ? h("p.muted", `It is not text (${fileSize(size)}).`) : longText(text, "whole");
}
