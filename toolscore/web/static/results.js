// A tool's result. Its text stays text, and only a picture or a sound is ever given to the browser as anything else.

import { disclosure, h } from "./dom.js";
import { count, pretty } from "./format.js";

const SHOWN_CHARACTERS = 20_000;

export function longText(text, tone = "") {
  const shown = h(`pre.${tone}`, { tabindex: 0 }, text.slice(0, SHOWN_CHARACTERS) || " ");
  if (text.length <= SHOWN_CHARACTERS) return shown;
  const expand = () => ((shown.textContent = text), more.remove());
  const more = h(".row", h("button.small", { onclick: expand }, `Show all ${count(text.length, "character")}`));
  return [shown, more];
}

/** A picture that is shrunk to fit, until it is zoomed to its full size. */
export function picture(src, alt) {
  const zoom = () => (button.textContent = frame.classList.toggle("zoomed") ? "Zoom out" : "Zoom in");
  const button = h("button.small", { onclick: zoom }, "Zoom in");
  const frame = h(".picture", h("img.result", { src, alt, onclick: zoom }));
  return h(".stack.tight", h(".row", button), frame);
}

function showBlock(block, tone) {
  const inner = block?.resource ?? block ?? {};
  const [type, data] = [String(inner.mimeType), inner.data ?? inner.blob];
  if (typeof inner.text === "string") return longText(inner.text, tone);
  if (typeof data === "string" && /^(image|audio)\/[\w.+-]+$/.test(type)) {
    const src = `data:${type};base64,${data}`;
    return type.startsWith("image") ? picture(src, "A picture from the tool") : h("audio", { src, controls: true });
  }
  return h("p.muted", `[${block?.type}: ${inner.uri ?? inner.mimeType ?? "no text"}]`);
}

export function showResult(result, failureTone = "bad") {
  const blocks = Array.isArray(result.content) ? result.content : [];
  const structured = result.structuredContent != null && (() => longText(pretty(result.structuredContent)));
  return [
    blocks.map((each) => showBlock(each, result.isError ? failureTone : "")),
    structured && disclosure("Structured content", structured, !blocks.length),
    !blocks.length && !structured && h("p.muted", "The result is empty."),
  ];
}
