// A person's own page: what belongs to one agent, in the frame.

import { get, hasProof } from "./api.js";
import { callsPage } from "./calls.js";
import { clientsPage } from "./clients.js";
import { consentPage } from "./consent.js";
import { fill, h } from "./dom.js";
import { Frame } from "./frame.js";
import { historyPage } from "./history.js";
import { personLoginPage } from "./login.js";
import { ownConnectPage } from "./own_connect.js";
import { ownCredentialsPage } from "./own_credentials.js";
import { resumeAfterProvider } from "./provider_login.js";
import { runsPage } from "./runs.js";
import { workspacesPage } from "./workspaces.js";

const PAGES = new Map([
  ["connect", ["Connect", ownConnectPage]],
  ["clients", ["Clients", clientsPage]],
  ["credentials", ["Credentials", ownCredentialsPage]],
  ["calls", ["Calls", callsPage]],
  ["runs", ["Runs", runsPage]],
  ["workspaces", ["Workspaces", workspacesPage]],
]);
const SUBPAGES = new Map([
  ["consent", ["Connect a client", consentPage, "clients"]],
  ["history", ["History", historyPage, "workspaces"]],
]);

const name = h("p.muted.person");
const showName = (session) => session.watch(30_000, () => get("me"), ({ agent }) => fill(name, "Logged in as ", h("b", agent)));

const frame = new Frame({ pages: PAGES, subpages: SUBPAGES, loginPage: personLoginPage, logoutRoute: "me/logout", onLogin: showName });
frame.navigation.prepend(name);
const withoutKey = hasProof() ? null : await fetch("api/v1/me").catch(() => null); // a gateway that asks for no keys answers this
resumeAfterProvider();
frame.start({ needsLogin: !withoutKey?.ok });
