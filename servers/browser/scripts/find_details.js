// Finds what a person sees in this frame that the accessibility tree does not say. `details.py` has the meaning of
// each key, and adds the details to the tree.
async ({appearance, tableLayout, partialLists}) => {
  const STAND_IN_ROLE = "term";  // the tree drops or merges elements that have no role; this one keeps names intact
  const PLAIN = `div, span, s, strike, b, i, u, small, big, font, label, bdi, abbr, cite, q, kbd, pre, data, center,
    figcaption, legend, a:not([href])`;
  const ROLES = {
    a: "link", button: "button", p: "paragraph", li: "listitem", table: "table", tr: "row", td: "cell gridcell",
    th: "columnheader rowheader cell gridcell", strong: "strong", em: "emphasis", del: "deletion", img: "img",
    iframe: "iframe",
    ...Object.fromEntries([1, 2, 3, 4, 5, 6].map(level => [`h${level}`, "heading"])),
  };
  const CONTROLS = `a[href], button, img[alt], iframe,
    [role=button], [role=link], [role=option], [role=menuitem], [role=tab], [role=checkbox], [role=radio]`;
  const MAX_WAIT_MILLISECONDS = 1000;
  const standIns = window[Symbol.for("toolscore.detailStandIns")] ??= new Map();  // each with the role that it had

  // Text that fades in, and rows that slide to their places, are described as they will be.
  function isWorthWaitingFor({playState, effect}) {
    const {endTime, localTime} = effect.getComputedTiming();
    if (playState !== "running" || !(endTime - localTime < MAX_WAIT_MILLISECONDS)) return false;
    const changes = name => effect.getKeyframes().some(each => name in each);
    const isSliding = effect.target.matches("[aria-rowindex]") && (changes("transform") || changes("top"));
    return isSliding || (changes("opacity") && effect.target.textContent.trim());
  }
  const endings = document.getAnimations().filter(isWorthWaitingFor).map(each => each.finished);
  if (endings.length)
    await Promise.race([Promise.allSettled(endings), new Promise(done => setTimeout(done, MAX_WAIT_MILLISECONDS))]);

  const appearances = appearance({onlyNumbers: true});
  const elements = [...appearances.keys()].filter(each => typeof each.matches === "function");
  const details = new Map();
  const add = (element, detail) => details.set(element, {...details.get(element), ...detail});
  const hasNoRole = each => standIns.has(each) || /^(none|presentation|)$/.test(each.getAttribute("role") ?? "");

  // A style is reported where it begins or ends, on the first element that the tree can have a node for.
  function addStyles(element, reported) {
    const {isStruck, isInvisible, isInline, children} = appearances.get(element);
    if (element.isContentEditable || element.matches("input, select, textarea")) {
      // A styled field is often transparent itself, and lies over a picture of it.
      const isInInvisibleBox = appearances.get(element.parentElement)?.isInvisible;
      if (isInInvisibleBox) add(element, {isStruck: false, isInvisible: true});
      return;
    }
    if (isStruck !== reported.isStruck || isInvisible !== reported.isInvisible) {
      const hasOwnText = children.some(each => each.nodeType === Node.TEXT_NODE && each.data.trim());
      const isWholeLine = isInline && isStruck && element.textContent.trim();
      if (hasOwnText || isWholeLine || element.matches(CONTROLS)) add(element, reported = {isStruck, isInvisible});
    }
    for (const child of children) if (appearances.has(child)) addStyles(child, reported);
  }
  addStyles(document.documentElement, {isStruck: false, isInvisible: false});

  for (const element of elements) {
    const {marker, before} = appearances.get(element);
    const number = [marker, before?.hasCounter && before.text.trim()].filter(Boolean).join(" ");
    if (number) add(element, {marker: number});
    const sort = element.getAttribute("aria-sort");
    if (sort && sort !== "none") add(element, {sort});
  }
  for (const [table, {rows, notice}] of tableLayout(elements)) {
    if (notice) add(table, {notice});
    for (const {element, index, cells, fillers} of rows) {
      const needsRef = Boolean(notice) || element.hasAttribute("aria-selected");
      if (needsRef) add(element, {needsRef});
      if (index || Object.keys(fillers).length)
        add(element, {position: index, columns: cells.map(each => each.column), fillers});
    }
  }
  for (const {items, isOrdered, notice} of partialLists(elements)) {
    add(items[0], {notice, needsRef: true});
    if (isOrdered) items.forEach((item, index) => add(item, {position: index + 1}));
  }

  for (const [element, role] of standIns) {
    if (details.has(element) && element.getAttribute("role") === STAND_IN_ROLE) continue;
    standIns.delete(element);
    if (element.getAttribute("role") === STAND_IN_ROLE) element.role = role;
  }
  for (const element of details.keys()) {
    const isPlain = element.matches(PLAIN) || element.localName.includes("-");
    if (!isPlain || !hasNoRole(element) || standIns.has(element) || element.isContentEditable) continue;
    if (element.hasAttribute("aria-label")) continue;  // it is in the tree, and would lose its name
    standIns.set(element, element.role);
    element.role = STAND_IN_ROLE;
  }

  // Elements that lie on top of each other, as slides do, are told apart by their order.
  const roleOf = each => each.getAttribute("role") ?? ROLES[each.localName] ?? "";
  const roles = new Set([...details.keys()].map(roleOf));
  const seen = new Map(), found = [];
  for (const element of elements) {
    const role = roleOf(element);
    if (!(role ? roles.has(role) : details.has(element))) continue;
    if (!element.checkVisibility({visibilityProperty: true}) && getComputedStyle(element).display !== "contents")
      continue;
    const {x, y, width, height} = element.getBoundingClientRect();
    const box = [x, y, width, height].map(Math.round), key = `${role} ${box}`;
    const twinsBefore = seen.get(key) ?? 0;
    seen.set(key, twinsBefore + 1);
    const standsFor = !standIns.has(element) ? "" : appearances.get(element).isInline ? "text" : "generic";
    if (details.has(element)) found.push({box, role, twinsBefore, standsFor, ...details.get(element)});
  }
  return JSON.stringify({document: performance.timeOrigin, details: found});
}
