// One stay on a page: what it keeps fresh stops when the page is left.

export class Visit {
  #controller = new AbortController();

  /** `report` is told of each failure, and with null, of the next success. */
  constructor(report) {
    this.report = (error) => this.signal.aborted || report(error);
    this.signal = this.#controller.signal;
  }

  end() {
    this.#controller.abort();
  }

  /** Loads now and then again and again, and draws what has changed. Resolves to a function that loads at once. */
  async watch(milliseconds, load, draw) {
    let shown, timer, latest = 0;
    const refresh = async () => {
      const own = ++latest;
      clearTimeout(timer);
      try {
        if (shown === undefined || !document.hidden) {
          const data = await load();
          const text = JSON.stringify(data);
          if (own !== latest || this.signal.aborted) return;
          if (text !== shown) draw(data);
          shown = text;
          this.report(null);
        }
      } catch (error) {
        this.report(error);
      }
      if (own === latest && !this.signal.aborted) timer = setTimeout(refresh, milliseconds);
    };
    this.signal.addEventListener("abort", () => clearTimeout(timer));
    await refresh();
    return refresh;
  }
}

export function debounced(work, milliseconds = 150) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(work, milliseconds);
  };
}
