// What each call in a run's timeline did to its workspace's files.

import { get } from "./api.js";
import { changesOf, restorePanel } from "./changes.js";
import { action, fill, h, link } from "./dom.js";
import { workspaceRoute } from "./workspace_bar.js";

const PAGE = 200;

/** A call's record names the checkpoint before it. The checkpoints that name the call have its changes. */
export class CallChanges {
  #agent;
  #unsettled = new Map(); // each call whose changes are not known for certain yet, and the element for them
  #parents = new Set(); // the ids of the calls that made calls of their own
  panel = restorePanel();

  constructor(agent) {
    this.#agent = agent;
  }

  /** An element that a later `update` fills in. */
  elementFor(call) {
    if (!call.checkpoint) return null;
    this.#parents.add(call.parent);
    this.#unsettled.set(call, h(".stack.tight"));
    return this.#unsettled.get(call);
  }

  async update() {
    for (const [workspace, calls] of Map.groupBy(this.#unsettled.keys(), (call) => call.workspace)) {
      const checkpoints = await listBackTo(workspaceRoute(this.#agent, workspace), calls.map((call) => call.checkpoint));
      calls.filter((call) => this.#unsettled.has(call)).forEach((call) => this.#draw(call, checkpoints));
    }
  }

  #draw(call, checkpoints) {
    const [element, route, { restore }] = [this.#unsettled.get(call), workspaceRoute(this.#agent, call.workspace), this.panel];
    const own = checkpoints.filter((each) => each.call === call.id).reverse();
    const before = checkpoints.find((each) => each.id === call.checkpoint);
    // The checkpoint after a call can take longer than the call waits for it.
    const mayStillCome = before && !own.length && !checkpoints.some((each) => each.position > before.position && each.cause !== "kept");
    if (!mayStillCome) this.#unsettled.delete(call);
    if (element.hasChildNodes() && before && !own.length) return;
    const hint = h("span.muted", "This undoes the later changes too. ", link("See the history", "history", this.#agent, call.workspace));
    const nothing = this.#parents.has(call.id) ? "Any changes are shown with the calls that it made." : "No change to the files is recorded for this call.";
    fill(
      element,
      h("span.muted", own.length ? "Changed files" : before && nothing),
      own.map((each) => changesOf(route, each, restore)),
      before
        ? h(".row", action("Restore to before this call", () => restore(route, { checkpoint: before.id }), "small"), hint)
        : h("span.muted", "The checkpoint from before this call has been deleted."),
    );
  }
}

/** The newest checkpoints, back to the oldest of `ids`. A workspace that has been removed has none. */
async function listBackTo(route, ids) {
  const [found, missing] = [[], new Set(ids)];
  while (missing.size) {
    const page = await get(`${route}/checkpoints`, { limit: PAGE, before: found.at(-1)?.position }).catch((error) => {
      if (error.status === 404) return [];
      throw error;
    });
    found.push(...page);
    page.forEach((each) => missing.delete(each.id));
    if (page.length < PAGE) break;
  }
  return found;
}
