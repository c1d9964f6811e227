// The frame around the pages, and choosing one by the address.

import { get, hasProof, send, setProof } from "./api.js";
import { callsPage } from "./calls.js";
import { connectPage } from "./connect.js";
import { action, badge, empty, fill, h, notice, withCode } from "./dom.js";
import { historyPage } from "./history.js";
import { loginPage } from "./login.js";
import { decodeName } from "./names.js";
import { reportPage } from "./report.js";
import { runsPage } from "./runs.js";
import { serversPage } from "./servers.js";
import { tasksPage } from "./tasks.js";
import { brand, themeButton } from "./theme.js";
import { toolsPage } from "./tools.js";
import { mayPass, RETRY_MILLISECONDS, Visit } from "./visit.js";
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
  ["connect", ["Connect", connectPage]],
]);
const SUBPAGES = new Map([["history", ["History", historyPage, "workspaces"]]]); // each under one of the pages above

const trouble = h(".stack");
const content = h(".stack");
const main = h("main.stack", { tabindex: -1 }, trouble, content);
const waiting = h("span");
const links = [...PAGES].map(([name, [title]]) => h("a", { href: `#/${name}` }, title, name === "waiting" && waiting));
let session, visit;

function showFrame() {
  session = new Visit(() => {});
  const logOut = action("Log out", async () => showLogin(await send("logout", { method: "POST" }) && null), "small");
  const pages = h("nav.pages", { "aria-label": "Pages" }, links, h("a", { href: "docs" }, "API"));
  const skip = h("button.skip", { onclick: () => main.focus() }, "Skip to the page");
  fill(document.body, skip, h(".frame", h("header", brand(), pages, h(".row", themeButton(), logOut)), main));
  session.watch(2000, () => get("approvals"), (pending) => fill(waiting, pending.length > 0 && badge(pending.length, "warn")));
  showPage();
}

function showLogin(reason) {
  [session, visit].forEach((each) => each?.end());
  session = null;
  setProof(null);
  fill(document.body, loginPage(reason, showFrame));
  document.querySelector("input").focus();
}

/** An address is `#/page/name/name?filters`. The page's function is given the names, and reads the filters itself. */
async function showPage({ takesFocus = false } = {}) {
  const [route] = location.hash.slice("#/".length).split("?");
  const [first, ...names] = route.split("/");
  const name = first || "report";
  const [title, draw, section = name] = PAGES.get(name) ?? SUBPAGES.get(name) ?? ["Not found", () => empty("There is no such page.")];
  visit?.end();
  const own = (visit = new Visit((error) => fill(trouble, error && notice(withCode(error.message)))));
  document.title = `${title} · ToolScore`;
  links.forEach((each) => (each.ariaCurrent = each.hash === `#/${section}` ? "page" : null));
  fill(trouble);

  let drawn;
  try {
    drawn = await draw(own, ...names.map(decodeName));
  } catch (error) {
    drawn = notice(withCode(error.message));
    if (mayPass(error)) setTimeout(() => own.signal.aborted || showPage(), RETRY_MILLISECONDS);
  }
  if (own !== visit) return;
  fill(content, drawn);

  const target = content.querySelector("[data-target]"); // the part of the page that the address points at
  if (target) {
    target.focus({ preventScroll: true });
    target.scrollIntoView();
  } else if (takesFocus) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

function start() {
  const [given, proof] = location.hash.slice(1).split("=");
  if (given === "proof") setProof(proof);
  if (given === "proof" || given === "expired") history.replaceState(null, "", location.pathname);
  if (hasProof()) showFrame();
  else showLogin(given === "expired" && "That link has expired.");
}

addEventListener("loggedout", () => session && showLogin("The login has ended."));
addEventListener("hashchange", () => session && showPage({ takesFocus: true }));
start();
