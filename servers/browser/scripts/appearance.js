// Works out what a person sees of each element that its text does not say: its number in a list, the text that CSS
// puts around it, and whether it is struck out or fully transparent. Returns that for each element that is laid out.
// Asking for the text that CSS adds is slow, so with `onlyNumbers` that is done only where it can hold a number.
({onlyNumbers}) => {
  const BULLETS = /^(none|disc|circle|square|disclosure-)/;
  const LATIN = "abcdefghijklmnopqrstuvwxyz", GREEK = "αβγδεζηθικλμνξοπρστυφχψω";
  const ROMAN = {m: 1000, cm: 900, d: 500, cd: 400, c: 100, xc: 90, l: 50, xl: 40, x: 10, ix: 9, v: 5, iv: 4, i: 1};
  const CONTENT_PARTS = /"((?:[^"\\]|\\.)*)"|([\w-]+)\(((?:"(?:[^"\\]|\\.)*"|[^)])*)\)|(\/)/g;
  const appearances = new Map();
  const lastNumbers = new Map();  // by list
  let counters = [];  // the CSS counters that are in scope, the innermost last

  function letters(number, alphabet) {
    const before = Math.floor((number - 1) / alphabet.length);
    return (before ? letters(before, alphabet) : "") + alphabet[(number - 1) % alphabet.length];
  }

  function roman(number) {
    const [digit, value] = Object.entries(ROMAN).find(([, each]) => each <= number) ?? [];
    return digit ? digit + roman(number - value) : "";
  }

  function numeral(number, type = "decimal") {
    let text = `${number}`;
    if (type === "decimal-leading-zero") text = text.padStart(2, "0");
    if (number > 0 && /-(alpha|latin|greek)$/.test(type)) text = letters(number, /greek/.test(type) ? GREEK : LATIN);
    if (number > 0 && number < 4000 && type.endsWith("-roman")) text = roman(number);
    return type.startsWith("upper-") ? text.toUpperCase() : text;
  }

  function numberOf(item) {
    const list = item.parentElement?.closest("ol, ul, menu") ?? item.parentNode;
    const step = list.reversed ? -1 : 1;
    if (!lastNumbers.has(list)) {
      const isItem = each => each.parentElement.closest("ol, ul, menu") === list && each.checkVisibility();
      const countsFromEnd = list.reversed && !list.hasAttribute("start");
      const first = countsFromEnd ? [...list.querySelectorAll("li")].filter(isItem).length : list.start ?? 1;
      lastNumbers.set(list, first - step);
    }
    const given = parseInt(item.getAttribute("value"));
    lastNumbers.set(list, isNaN(given) ? lastNumbers.get(list) + step : given);
    return lastNumbers.get(list);
  }

  function updateCounters(style, scope) {
    if ([style.counterReset, style.counterIncrement, style.counterSet].every(each => each === "none")) return;
    const changes = property => [...style[property].matchAll(/(\S+) (-?\d+)/g)].map(([, name, by]) => [name, +by]);
    const start = name => counters[counters.push({name, scope, value: 0}) - 1];
    const innermost = name => counters.findLast(each => each.name === name) ?? start(name);
    for (const [name, value] of changes("counterReset")) {
      counters = counters.filter(each => each.name !== name || each.scope !== scope);
      start(name).value = value;
    }
    for (const [name, value] of changes("counterIncrement")) innermost(name).value += value;
    for (const [name, value] of changes("counterSet")) innermost(name).value = value;
  }

  function counterText(kind, parameters, element) {
    const [, name, separator, type] = parameters.match(/^([^,]+)(?:, "(.*)")?(?:, (.+))?$/);
    let values = counters.filter(each => each.name === name).map(each => each.value);
    if (name === "list-item") {
      values = [];
      for (let item = element.closest("li"); item; item = item.parentElement?.closest("li"))
        values.unshift(appearances.get(item)?.number ?? 0);
    }
    if (kind === "counter" || !values.length) values = [values.at(-1) ?? 0];
    return values.map(each => numeral(each, type)).join(separator);
  }

  function contentText(content, element) {
    const unescaped = (_, code, letter) => letter ?? String.fromCodePoint(parseInt(code, 16));
    let text = "";
    for (const [, string, kind, parameters, slash] of content.matchAll(CONTENT_PARTS)) {
      if (slash) break;  // what follows is for screen readers
      if (string) text += string.replace(/\\(?:([0-9a-f]{1,6}) ?|(.))/g, unescaped);
      if (kind === "attr") text += element.getAttribute(parameters) ?? "";
      if (kind === "counter" || kind === "counters") text += counterText(kind, parameters, element);
    }
    return text.replace(/\p{Private_Use}/gu, "");  // which only an icon font can draw
  }

  function generated(element, pseudo) {
    if (onlyNumbers && !counters.length && !element.closest("li")) return null;
    const style = getComputedStyle(element, pseudo);
    if (/^(none|normal)$/.test(style.content) || style.display === "none") return null;
    updateCounters(style, element);
    if (style.visibility !== "visible" || style.opacity === "0") return null;
    const text = contentText(style.content, element);
    return {text: style.display === "inline" ? text : ` ${text} `, hasCounter: /counters?\(/.test(style.content)};
  }

  function markerOf(item, {listStyleType: type}, number) {
    const {content} = getComputedStyle(item, "::marker");
    if (content !== "normal") return contentText(content, item).trim();
    if (type.startsWith('"')) return contentText(type, item).trim();
    return BULLETS.test(type) ? "" : `${numeral(number, type)}.`;
  }

  function visit(element, parent) {
    const style = getComputedStyle(element);
    const {display} = style;
    if (display === "none") return;
    const outer = appearances.get(parent);
    // A parent's line does not run through a box that is laid out apart from the text.
    const inheritsLine = outer?.isStruck && !/^inline-/.test(display) && style.float === "none"
      && !/absolute|fixed/.test(style.position);
    const appearance = {
      isInline: display === "inline",
      isStruck: Boolean(inheritsLine) || style.textDecorationLine.includes("line-through"),
      isInvisible: Boolean(outer?.isInvisible) || style.opacity === "0",
      children: element.assignedNodes?.({flatten: true}) ?? [...(element.shadowRoot ?? element).childNodes],
    };
    appearances.set(element, appearance);
    updateCounters(style, parent);
    if (element.localName === "li") appearance.number = numberOf(element);
    if (appearance.number !== undefined && display.includes("list-item"))
      appearance.marker = markerOf(element, style, appearance.number);
    appearance.before = generated(element, "::before");
    for (const child of appearance.children)
      try {
        if (child.nodeType === Node.ELEMENT_NODE) visit(child, element);
      } catch {}  // a page can replace any property, as a form does with the names of its fields
    appearance.after = generated(element, "::after");
    if (counters.length) counters = counters.filter(each => each.scope !== element);
  }

  visit(document.documentElement, null);
  return appearances;
}
