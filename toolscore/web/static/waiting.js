import { get, path, post } from "./api.js";
import { action, badge, disclosure, empty, fill, h, heading, link, table } from "./dom.js";
import { moment } from "./format.js";

const DECIDED = [
  ["Asked", "optional", (each) => moment(new Date(each.created * 1000).toISOString())],
  ["Tool", "name", (each) => each.tool],
  ["Agent", "short", (each) => each.agent],
  ["Decision", "", (each) => badge(each.state, { approved: "good", answered: "good", denied: "bad" }[each.state])],
  ["By", "optional", (each) => (each.state === "expired" ? "" : each.inClient ? "its client" : "an admin")],
  ["Request", "wide", (each) => h("span", { title: each.shown }, each.kind === "question" ? each.arguments.question : each.shown)],
  ["Reply", "short.optional", (each) => each.reply],
];
// When a card has moved, a click that was meant for another must not land on it.
const STEADY_MILLISECONDS = 600;

export async function waitingPage(visit) {
  const [list, none] = [h(".stack"), empty("Nothing is waiting. Calls that need approval, and agents' questions, appear here.")];
  const cards = new Map(); // kept from one look to the next, with whatever is typed in them
  let steadyAt = 0;
  const refresh = await visit.watch(1000, () => get("approvals"), (pending) => {
    for (const [id, element] of cards) {
      if (pending.some((each) => each.id === id)) continue;
      if (element.contains(document.activeElement)) list.closest("main").focus();
      element.remove();
      cards.delete(id);
      steadyAt = performance.now() + STEADY_MILLISECONDS;
    }
    for (const request of pending.filter(({ id }) => !cards.has(id))) {
      const decide = async (verb, body) => {
        if (performance.now() < steadyAt) throw new Error("The list has just moved. Check that this is the one, and press again.");
        await post(path("approvals", request.id, verb), body);
        await refresh();
      };
      list.append(cards.set(request.id, requestCard(request, decide)).get(request.id));
    }
    none.hidden = pending.length > 0;
  });
  const history = async () => {
    const decided = (await get("approvals", { all: true })).filter((each) => each.state !== "pending");
    return decided.length ? table(DECIDED, decided.slice(-200).reverse()) : h("p.muted", "Nothing was decided in the last day.");
  };
  return [heading("Waiting"), none, list, disclosure("Decided earlier", history)];
}

function requestCard(request, decide) {
  const isQuestion = request.kind === "question";
  const title = isQuestion ? `${request.agent} asks` : [`${request.agent} wants to call `, link(request.tool, "tools", request.tool)];
  const expiry = moment(new Date(request.expires * 1000).toISOString());
  return h(
    "section.card.stack",
    h(".row", h("h2.grow", title), badge(request.kind, "warn")),
    h("p.muted", `In the workspace ${request.workspace}, run `, link(request.run, "runs", request.agent, request.run), ". It expires at ", expiry, "."),
    isQuestion ? questionForm(request.arguments, decide) : approvalForm(request, decide),
  );
}

function approvalForm(request, decide) {
  const wanted = Object.entries((request.kind === "install" && request.arguments.secrets) || {});
  const fields = wanted.map(([name, { required, description }]) => [name, h("input.grow", { type: "password", required, placeholder: description, autocomplete: "off" })]);
  const approve = () => decide("approve", { secrets: Object.fromEntries(fields.map(([name, input]) => [name, input.value])) });
  const reason = h("input.grow", { placeholder: "Why not (optional)", "aria-label": "Reason" });
  const deny = () => decide("deny", { reason: reason.value || null });
  const labelled = fields.map(([name, input]) => h("label.row", input.required ? name : `${name} (optional)`, input));
  const approving = action("Approve", approve, fields.length ? "primary.submit" : "primary");
  const denying = h("form.row.grow", action("Deny", deny, "submit"), reason);
  return [
    h("pre.whole", request.shown),
    ...(fields.length ? [h("form.stack", labelled, h(".row", approving)), denying] : [h(".row", approving, denying)]),
  ];
}

function questionForm({ question, choices = [] }, decide) {
  const typed = h("input.grow", { required: true, "aria-label": "Answer" });
  const ways = choices.length
    ? choices.map((answer) => action(answer, () => decide("answer", { answer }), "primary"))
    : [typed, action("Answer", () => decide("answer", { answer: typed.value }), "primary.submit")];
  return [h("p.prose", question), h("form.row", ways, action("Decline", () => decide("deny")))];
}
