// The Waiting page: calls that need approval, and agents' questions.

import { get, path, post } from "./api.js";
import { action, badge, disclosure, empty, fill, h, heading, link, table } from "./dom.js";
import { momentAt } from "./format.js";

const ENDED_ROWS = 200;
const PENDING_CARDS = 200;
const MAX_BOXES = 50;
const TONES = { approved: "good", answered: "good", denied: "bad" };
const ENDED = [
  ["When", "", (each) => momentAt(each.withdrawal?.at ?? each.decidedAt ?? each.expires)],
  ["Decision", "", decision],
  ["By", "words", (each) => (each.inClient ? `${each.agent}, in its client` : each.decidedBy?.description)],
  ["Request", "wrapped", endedRequest],
];
// When a card has moved, a click that was meant for another must not land on it.
const STEADY_MILLISECONDS = 600;

export async function waitingPage(visit) {
  const [list, none] = [h(".stack"), empty("Nothing is waiting. Calls that need approval, and agents' questions, appear here.")];
  const more = h("p.muted", { hidden: true }, `These are the oldest ${PENDING_CARDS}. The others appear as you decide them.`);
  const cards = new Map(); // kept from one look to the next, with whatever is typed in them
  let steadyAt = 0;
  const refresh = await visit.watch(1000, () => get("approvals", { limit: PENDING_CARDS + 1 }), (listed) => {
    const pending = listed.slice(0, PENDING_CARDS);
    more.hidden = listed.length === pending.length;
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
    const ended = h(".stack");
    await visit.watch(1000, () => get("approvals/ended", { limit: ENDED_ROWS }), (requests) => fill(ended, endedList(requests)));
    return ended;
  };
  return [heading("Waiting"), none, list, more, disclosure("Decided earlier", history)];
}

function endedList(requests) {
  const older = h("p.muted", requests.length ? "Older decisions" : "Nothing was decided in the last day. Older decisions", " are in the ", h("a", { href: "#/audit?action=approval" }, "audit log"), ".");
  return [requests.length > 0 && table(ENDED, requests, "stacked"), older];
}

function decision(request) {
  if (!request.decision) return badge(request.state);
  return [badge(request.decision, TONES[request.decision]), request.state !== request.decision && [" ", badge(`${request.state} unused`)]];
}

function endedRequest({ agent, kind, tool, summary, reply, withdrawal }) {
  const what = kind === "question" ? `${agent} asked` : [`${agent} wanted to call `, h("span.name", tool)];
  const withdrawn = withdrawal && h("p", `Withdrawn by ${withdrawal.by.description}. ${withdrawal.reason}`);
  return [h("p", what), h("p.muted", summary), reply && h("p", `Reply: ${reply}`), withdrawn];
}

function requestCard(request, decide) {
  const isQuestion = request.kind === "question";
  const title = isQuestion ? `${request.agent} asks` : [`${request.agent} wants to call `, link(request.tool, "tools", request.tool)];
  const expiry = momentAt(request.expires);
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
  const reason = h("input.grow", { placeholder: "Why not?", "aria-label": "Reason" });
  const deny = () => decide("deny", { reason: reason.value || null });
  const labelled = fields.map(([name, input]) => h("label.row", input.required ? name : `${name} (optional)`, input));
  const approving = action("Approve", approve, fields.length ? "primary.submit" : "primary");
  const denying = h("form.row.grow", action("Deny", deny, "submit"), reason);
  const { lines, boxes } = argumentViews(request);
  if (fields.length) return [lines, boxes, h("form.stack", labelled, h(".row", approving)), denying];
  // The buttons float only within their parent, so they never cover the title or the short arguments.
  return [lines, h(".stack", boxes, h(".row.decision", approving, denying))];
}

/** A line for each argument, so that none is missed, and then each long one in a box of its own. */
function argumentViews({ fields, shown }) {
  const long = fields.filter((each) => each.size);
  if (long.length > MAX_BOXES) return { boxes: longArgument({ name: "Arguments", value: shown, size: "as JSON" }) };
  const lines = fields.map(({ name, value, size }) => (size ? h("span.muted", `${name}: ${size}, below\n`) : `${name}: ${value}\n`));
  return { lines: h("pre.whole", lines.length ? lines : "No arguments"), boxes: long.map(longArgument) };
}

/** Where the box hides a part of the text, a button says so: a scroll bar is easily missed, and a phone shows none. */
function longArgument({ name, value, size }) {
  const text = h("pre.excerpt", { tabindex: 0, role: "group", "aria-label": name }, value);
  const toggle = () => (more.textContent = text.classList.toggle("whole") ? "Show less" : "Show all");
  const more = h("button.small", { type: "button", hidden: true, onclick: toggle }, "Show all");
  new ResizeObserver(() => (more.hidden = !text.classList.contains("whole") && text.scrollHeight <= text.clientHeight)).observe(text);
  return h(".stack.tight", h(".row", h("p.grow", h("span.name", name), h("span.muted", ` ${size}`)), more), text);
}

function questionForm({ question, choices = [] }, decide) {
  const typed = h("input.grow", { required: true, "aria-label": "Answer" });
  const ways = choices.length
    ? choices.map((answer) => action(answer, () => decide("answer", { answer }), "primary.choice"))
    : [typed, action("Answer", () => decide("answer", { answer: typed.value }), "primary.submit")];
  return [h("p.prose", question), h("form.row", ways, action("Decline", () => decide("deny")))];
}
