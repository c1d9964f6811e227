// The login forms: the dashboard's, and that of a person's own page.

import { send, setProof } from "./api.js";
import { action, h, notice, withCode } from "./dom.js";
import { providerLogin } from "./provider_login.js";
import { brand } from "./theme.js";

export function adminLoginPage(reason, proceed) {
  const intro = h("p", "Run ", h("code", "toolscore dashboard"), " for a link that logs in, or paste the admin token.");
  const hint = withCode("Use your own from `toolscore admins add`, or the shared one in `TOOLSCORE_ADMIN_TOKEN` or in the file `admin-token` in ToolScore's home.");
  const elsewhere = h("p.muted", "If you are not an administrator, go to ", h("a", { href: "me" }, "your own page"), ".");
  return loginPage(reason, loginForm({ route: "login", intro, label: "Admin token", hint }, proceed), elsewhere);
}

export function personLoginPage(reason, proceed) {
  const hint = "An administrator of this gateway can make one for you.";
  return loginPage(reason, providerLogin(), loginForm({ route: "me/login", label: "Your key", hint }, proceed));
}

const loginPage = (reason, ...parts) => h("main.login.stack", brand(), reason && notice(reason, "warn"), parts);

function loginForm({ route, intro, label, hint }, proceed) {
  const secret = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const logIn = async () => {
    const headers = { authorization: `Bearer ${secret.value.trim()}` };
    setProof((await (await send(route, { method: "POST", headers })).json()).proof);
    proceed();
  };
  const field = h("label.field", label, secret, h("small", hint));
  return h("form.card.stack", h("h1", "Log in"), intro, field, h(".row", action("Log in", logIn, "primary.submit")));
}
