"""Converting the live page to Markdown, with its shadow roots and frames, and without its hidden parts."""

import contextlib

from playwright.async_api import Error, Frame

from .._shared.web_pages import read_article

_VISIBLE_HTML = r"""() => {
  const kept = ["href", "src", "alt", "role", "colspan", "rowspan", "start"];
  const escape = text => text.replace(/[&<"]/g, each => `&#${each.charCodeAt(0)};`);
  const html = node => {
    if (node.nodeType === Node.TEXT_NODE) return escape(node.data);
    if (node.nodeType !== Node.ELEMENT_NODE || getComputedStyle(node).display === "none") return "";
    if (getComputedStyle(node).webkitTextSecurity !== "none") return "";
    if (node.localName === "textarea") return node.value ? `<pre>${escape(node.value)}</pre>` : "";
    const slotted = node.assignedNodes?.({flatten: true});
    const inside = Array.from(slotted ?? (node.shadowRoot ?? node).childNodes, html).join("");
    if (slotted || node.localName === "iframe") return slotted ? inside : "";
    const attributes = kept.filter(name => node.hasAttribute(name))
      .map(name => ` ${name}="${escape(node.getAttribute(name))}"`);
    const end = /^(br|hr|img|input)$/.test(node.localName) ? "" : `</${node.localName}>`;
    return `<${node.localName}${attributes.join("")}>${inside}${end}`;
  };
  return html(document.body ?? document.documentElement);
}"""


async def as_markdown(frame: Frame, *, links: bool, whole: bool) -> str:
    parts = [read_article(await frame.evaluate(_VISIBLE_HTML), frame.url, links=links, whole=whole).markdown]
    for child in frame.child_frames:
        with contextlib.suppress(Error):  # it has gone meanwhile
            is_shown = child.url and await (await child.frame_element()).is_visible()
            if is_shown and (text := await as_markdown(child, links=links, whole=whole)):
                parts.append(f"[In a frame]\n{text}")
    return "\n\n".join(filter(None, parts))
