// The dashboard: its pages, in the frame.

import { get } from "./api.js";
import { auditPage } from "./audit.js";
import { callsPage } from "./calls.js";
import { connectPage } from "./connect.js";
import { badge, fill, h } from "./dom.js";
import { Frame } from "./frame.js";
import { historyPage } from "./history.js";
import { adminLoginPage } from "./login.js";
import { reportPage } from "./report.js";
import { runsPage } from "./runs.js";
import { serversPage } from "./servers.js";
import { tasksPage } from "./tasks.js";
import { toolsPage } from "./tools.js";
import { waitingPage } from "./waiting.js";
import { workspacesPage } from "./workspaces.js";

const PAGES = new Map([
  ["report", ["Report", reportPage]],
  ["tools", ["Tools", toolsPage]],
  ["servers", ["Servers", serversPage]],
  ["calls", ["Calls", callsPage]],
  ["runs", ["Runs", runsPage]],
  ["tasks", ["Tasks", tasksPage]],
  ["waiting", ["Waiting", waitingPage]],
  ["workspaces", ["Workspaces", workspacesPage]],
  ["audit", ["Audit", auditPage]],
  ["connect", ["Connect", connectPage]],
]);
const SUBPAGES = new Map([["history", ["History", historyPage, "workspaces"]]]); // each under one of the pages above

const waiting = h("span");

function countWaiting(session) {
  session.watch(2000, () => get("approvals/count"), ({ pending }) => fill(waiting, pending > 0 && badge(pending, "warn")));
}

const frame = new Frame({ pages: PAGES, subpages: SUBPAGES, loginPage: adminLoginPage, logoutRoute: "logout", onLogin: countWaiting });
frame.links.get("waiting").append(waiting);
frame.navigation.append(h("a", { href: "docs" }, "API"));
frame.start();
