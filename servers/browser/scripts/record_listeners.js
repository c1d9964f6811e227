// Runs before a page's own scripts, and records which mouse events each element listens for.
// A page has no other way to tell, and a listener is often the only sign that an element can be used.
(() => {
  const recorded = /^(click|dblclick|contextmenu|mousedown|pointerdown|mouseenter|mouseover|dragstart|drop|wheel)$/;
  const listeners = new WeakMap();
  Object.defineProperty(window, Symbol.for("toolscore.listeners"), {value: listeners});
  EventTarget.prototype.addEventListener = new Proxy(EventTarget.prototype.addEventListener, {
    apply(add, target, given) {
      const result = Reflect.apply(add, target, given);
      const [type, , options] = given;
      const isPlaywrights = target === window && options?.capture && options.passive === false;
      if (target && !isPlaywrights && typeof type === "string" && recorded.test(type))
        listeners.set(target, (listeners.get(target) ?? new Set()).add(type));
      return result;
    },
  });
})();
