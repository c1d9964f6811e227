// The tools that are withheld because they differ from the lock file, and accepting one such change.

import { get, path, post } from "./api.js";
import { action, card, h, notice } from "./dom.js";
import { difference } from "./format.js";

export const getChanges = (server) => get(path("servers", server, "changes"));

/** The digest goes back with the request, so the gateway refuses it if the tool has changed again since it was drawn. */
export function changeCard(server, { tool, lines, digest }) {
  const accept = async () => {
    await post(path("servers", server, "accept"), { tool, digest });
    buttons.replaceWith(notice("It is now in mcp_tools.json. The gateway serves the tool once it has read that file again.", "good"));
  };
  const buttons = h(
    ".row",
    action("Accept this change", accept, "primary", digest),
    h("span.muted", "This accepts nothing else. If the server has other changes, it restarts."),
  );
  return card(
    `${tool} is withheld`,
    h("p.muted", "Its definition is not the one in mcp_tools.json (− pinned, + offered now)."),
    difference(lines),
    buttons,
  );
}
