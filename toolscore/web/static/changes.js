// What a checkpoint changed, and restoring files. A workspace's history and a run's timeline both show these.

import { get, post } from "./api.js";
import { action, badge, disclosure, fill, h, notice } from "./dom.js";
import { count, difference } from "./format.js";
import { readable } from "./names.js";

const PATHS_SHOWN = 8;
const LINES_SHOWN = 2000;
const TONES = { added: "good", modified: "warn", deleted: "bad" };

/** Restores files, and shows the result in `element`, which stays on screen. `onRestored` is called after each. */
export function restorePanel(onRestored = () => {}) {
  const element = h(".stack.pinned", { "aria-live": "polite" });

  async function restore(route, wanted) {
    const report = await (await post(`${route}/restore`, wanted)).json();
    const tone = report.failures.length ? "bad" : report.notes.length ? "warn" : "good";
    const undo = report.changes.paths.length > 0 && action("Undo this restore", () => restore(route, { checkpoint: report.undo, path: wanted.path }), "small");
    const keptOwnEdits = report.notes.some((each) => each.endsWith("with force."));
    const force = keptOwnEdits && action("Restore with force", () => restore(route, { ...wanted, checkpoint: report.checkpoint, force: true }), "small");
    const dismiss = h("button.small", { onclick: () => fill(element) }, "Dismiss");
    fill(element, h("section.card.stack.tight", { "aria-label": "The result of the restore" }, notice(report.message, tone), h(".row", undo, force, dismiss)));
    onRestored();
  }

  return { element, restore };
}

/** The paths that changed since the checkpoint before, each with a button that undoes its change, and their diff. */
export function changesOf(route, { id, previous, changes }, restore) {
  const row = ({ path, change, files }) =>
    h(
      "li.row",
      badge(change, TONES[change]),
      h("span.name.grow", readable(path), path.endsWith("/") && files > 0 && h("span.muted", ` ${count(files, "file")}`)),
      previous && action("Restore to before this", () => restore(route, { checkpoint: previous, path }), "small"),
    );
  const list = (paths) => h("ul.paths.stack.tight", paths.map(row));
  const others = changes.paths.slice(PATHS_SHOWN);
  const unlisted = changes.morePaths > 0 && h("p.muted", `${count(changes.morePaths, "path")} more can be seen only in the diff.`);
  return [
    list(changes.paths.slice(0, PATHS_SHOWN)),
    others.length > 0 && disclosure(count(others.length + changes.morePaths, "more path"), () => [list(others), unlisted]),
    previous && disclosure("Diff", () => diff(route, { checkpoint: previous, to: id })),
  ];
}

/** The diff from `checkpoint` to the checkpoint `to`, or else to the present files. */
export async function diff(route, query) {
  try {
    const found = await get(`${route}/diff`, query);
    if (!found.diff) return h("p.muted", found.changes.paths.length ? `There is no text to compare: ${found.changes.description}.` : "The files are the same.");
    const lines = found.diff.split("\n");
    const shown = h(".stack.tight.diff", difference(lines.slice(0, LINES_SHOWN)));
    if (lines.length > LINES_SHOWN) shown.append(h(".row", action(`Show all ${count(lines.length, "line")}`, () => fill(shown, difference(lines)), "small")));
    return shown;
  } catch (error) {
    return notice(error.message);
  }
}
