// Runs before a page's own scripts, and records which mouse events each element listens for.
// A page has no other way to tell, and a listener is often the only sign that an element can be used.
(() => {
  const recorded = /^(click|dblclick|contextmenu|mousedown|pointerdown|mouseenter|mouseover|dragstart|drop|wheel)$/;
  const targets = new WeakMap();  // for each target, the set of listeners of each type

  function watch(method, record) {
    EventTarget.prototype[method] = new Proxy(EventTarget.prototype[method], {
      apply(original, self, given) {
        const result = Reflect.apply(original, self, given);
        const [type, listener, options] = given;
        const target = self ?? window;
        const isPlaywrights = target === window && options?.capture && options.passive === false;
        const isBrief = options?.once || options?.signal;  // it would go without a call that is seen here
        if (typeof type === "string" && recorded.test(type) && !isPlaywrights && !(isBrief && !target.tagName)) {
          if (!targets.has(target)) targets.set(target, {});
          record(targets.get(target)[type] ??= new Set(), listener);
        }
        return result;
      },
    });
  }

  watch("addEventListener", (listeners, listener) => listeners.add(listener));
  watch("removeEventListener", (listeners, listener) => listeners.delete(listener));
  const listensFor = (target, type) => targets.get(target)?.[type]?.size > 0;
  Object.defineProperty(window, Symbol.for("toolscore.listensFor"), {value: listensFor});
})();
