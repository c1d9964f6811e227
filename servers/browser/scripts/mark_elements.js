// Finds what a person can use in this frame, but the accessibility tree shows as plain text or not at all.
// Some of those elements get a role. The others are returned as marks, which `page_tree.py` adds to the tree.
() => {
  const CONTROLS = "a[href], button, input, select, textarea, summary, [role=button], [role=link], [role=slider]";
  const ITEMS = "li, tr";
  const DRAGGABLE = `[draggable=true], [aria-roledescription=sortable], [aria-roledescription=draggable],
    .ui-draggable, .ui-sortable > *, .ui-resizable-handle, .cdk-drag`;
  const DROPZONES = ".ui-droppable, .ui-sortable, .cdk-drop-list, [data-rbd-droppable-id], [data-rfd-droppable-id]";
  const MOUSE_EVENTS = ["click", "dblclick", "mousedown", "pointerdown", "mouseenter", "mouseover", "wheel"];
  const EVENTS = [...MOUSE_EVENTS, "contextmenu", "dragstart", "drop"];
  const UNMARKED_LANDMARKS = [
    ["banner", "header", "#header, #masthead, .site-header, body > .header"],
    ["complementary", "aside", "#sidebar, .sidebar"],
    ["contentinfo", "footer", "#footer, .site-footer, body > .footer"],
  ];
  const STAND_IN_ROLE = "note";  // the tree drops an empty or inline element that has no role
  const hasStandInRole = Symbol.for("toolscore.standIn");
  const listensFor = window[Symbol.for("toolscore.listensFor")];

  const set = (each, name, value) => each.getAttribute(name) === `${value}` || each.setAttribute(name, value);
  const property = (each, prefix) => each[Object.keys(each).find(key => key.startsWith(prefix))];
  const isWholePage = each => [window, document, document.documentElement, document.body].includes(each);

  function* elementsOf(root) {
    for (const each of root.querySelectorAll("*")) {
      yield each;
      if (each.shadowRoot) yield* elementsOf(each.shadowRoot);
    }
  }

  function giveRole(each) {
    if (each.matches("[contenteditable]:not([role], body)") && each.isContentEditable) set(each, "role", "textbox");
    if (each.matches("details > summary")) {
      set(each, "role", "button");
      set(each, "aria-expanded", each.parentElement.open);
    }
    const control = each.localName === "label" && each.control;
    if (/^(checkbox|radio)$/.test(control?.type) && control.offsetWidth <= 1) {
      set(each, "role", control.type);
      set(each, "aria-checked", control.checked);
    }
    if (control?.type === "file" && control.offsetWidth <= 1) set(each, "role", "button");
  }

  function eventsOf(each) {
    // React listens for every event at its root, and keeps the real handlers in each element's props.
    if (property(each, "_reactListening") && (each !== document || property(each, "__reactContainer"))) return [];
    const props = Object.entries(property(each, "__reactProps") ?? {}).filter(([, value]) => value);
    const handled = props.map(([name]) => name.toLowerCase().replace("double", "dbl"));
    return EVENTS.filter(type => listensFor?.(each, type) || each[`on${type}`] || handled.includes(`on${type}`));
  }

  const uses = new Map();  // of each marked element, the words that describe it; with none, it only gets a ref
  const mark = (each, ...words) => uses.set(each, new Set([...uses.get(each) ?? [], ...words]));

  function markByListeners(each) {
    const events = eventsOf(each);
    if (!events.length) return;
    // A list often has one listener for all its items.
    const isList = each.matches?.("ul, ol, table, tbody");
    const items = () => [...(each === window ? document : each).querySelectorAll(ITEMS)];
    const markItemsWithout = parts => items().filter(item => !item.querySelector(parts)).forEach(item => mark(item));
    if (events.includes("contextmenu") && !each.matches?.(ITEMS)) markItemsWithout("a[href]");
    else if (isList) markItemsWithout(CONTROLS);
    for (const {selector} of window.jQuery?._data?.(each, "events")?.contextmenu ?? [])
      try {
        if (selector) window.jQuery(each).find(selector).get().forEach(item => mark(item, "has-menu"));
      } catch {}  // a selector that jQuery itself cannot read
    if (isWholePage(each)) return;
    if (events.includes("contextmenu")) mark(each, "has-menu");
    if (events.includes("drop") && !each.matches("input, textarea")) mark(each, "dropzone");
    const isSmall = each.textContent.length < 200 && !each.querySelector(`${CONTROLS}, canvas`);
    if (isSmall && !isList && !each.closest(`${CONTROLS}, label`)) mark(each);
  }

  function markDraggable(each) {
    const sortable = property(each, "Sortable")?.options;  // SortableJS sets `draggable` only during a drag
    if (sortable && !sortable.disabled)
      for (const item of each.querySelectorAll(sortable.draggable.replace(/^>/, ":scope >"))) mark(item, "draggable");
    if (sortable || each.matches(DROPZONES)) mark(each, "dropzone");
    if (each.matches(DRAGGABLE)) return mark(each, "draggable");
    const {cursor} = getComputedStyle(each);
    const parent = each.parentElement;
    if (!/grab|move|all-scroll|resize/.test(cursor) || (parent && getComputedStyle(parent).cursor === cursor)) return;
    const isHandle = [parent, parent?.parentElement].some(item => uses.get(item)?.has("draggable"));
    if (!isHandle) mark(each, "draggable");
  }

  const secrets = [];
  let hasHiddenValues = false;  // whether the tree has a field's value wrong, or must not show it

  function inspect(each) {
    if (each.matches("input, textarea")) {
      const isSecret = each.type === "password" || getComputedStyle(each).webkitTextSecurity !== "none";
      if (isSecret) secrets.push(each.value);
      hasHiddenValues ||= isSecret || /\n|\t|  /.test(each.value);
    }
    giveRole(each);
    if (each.isContentEditable) {
      hasHiddenValues = true;
      return;  // an editor would take a new attribute for an edit
    }
    if (each.localName === "canvas") mark(each, "canvas");
    if (each.matches("input[type=file], label[role=button]") && (each.control ?? each).files) mark(each, "file");
    markByListeners(each);
    markDraggable(each);
    if (each[hasStandInRole] && !uses.has(each)) each[hasStandInRole] = each.removeAttribute("role");
  }

  for (const [role, tag, selector] of UNMARKED_LANDMARKS)
    if (!document.querySelector(`${tag}, [role=${role}]`))
      document.querySelector(`div:is(${selector}):not([role], :has(main, [role=main]))`)?.setAttribute("role", role);
  [window, document].forEach(markByListeners);
  for (const each of elementsOf(document))
    try {
      inspect(each);
    } catch {}  // a page can replace any property, as a form does with the names of its fields

  const marks = [];
  for (const [each, words] of uses) {
    const box = each.getBoundingClientRect();
    if (!box.width || !box.height || isWholePage(each) || each.isContentEditable) continue;
    const isPlain = each.matches("div, span, i, b, canvas, section, svg, svg *, img:not([alt]), a:not([href])");
    const hasRole = each.hasAttribute("role") && !each.matches("canvas:is([role=presentation], [role=none])");
    if ((isPlain || each.localName.includes("-")) && !hasRole) {
      each[hasStandInRole] = true;
      set(each, "role", STAND_IN_ROLE);
    }
    marks.push({
      box: [box.x, box.y, box.width, box.height].map(Math.round),
      role: each.getAttribute("role") ?? {li: "listitem", tr: "row", ul: "list", ol: "list"}[each.localName] ?? "",
      isStandIn: Boolean(each[hasStandInRole]),
      uses: [...words],
      files: words.has("file") ? [...(each.control ?? each).files].map(file => file.name) : [],
    });
  }
  // As text, because Playwright is slow to hand over many small objects.
  return JSON.stringify({document: performance.timeOrigin, hasHiddenValues, secrets, marks});
}
