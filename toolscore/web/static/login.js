import { send, setProof } from "./api.js";
import { action, h, notice } from "./dom.js";
import { brand } from "./theme.js";

export function loginPage(reason, proceed) {
  const token = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const logIn = async () => {
    const headers = { authorization: `Bearer ${token.value.trim()}` };
    setProof((await (await send("login", { method: "POST", headers })).json()).proof);
    proceed();
  };
  return h(
    "main.login.stack",
    brand(),
    reason && notice(reason, "warn"),
    h(
      "form.card.stack",
      h("h1", "Log in"),
      h("p", "Run ", h("code", "toolscore dashboard"), " for a link that logs in, or paste the admin token."),
      h("label.field", "Admin token", token, h("small", "TOOLSCORE_ADMIN_TOKEN, or the file admin-token in ToolScore's home.")),
      h(".row", action("Log in", logIn, "primary.submit")),
    ),
  );
}
