// One stay on a page: what it keeps fresh stops when the page is left.

export const RETRY_MILLISECONDS = 2000;
const REST_PER_LOAD = 4; // after a slow load, wait this many times as long, so that a page cannot keep the gateway busy

/** Whether a failed request is worth repeating soon: the gateway is down or in trouble, and has not refused it. */
export const mayPass = (error) => !error.status || error.status >= 500;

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
      const started = performance.now();
      let pause = milliseconds;
      clearTimeout(timer);
      try {
        if (shown === undefined || !document.hidden) {
          const data = await load();
          const text = JSON.stringify(data);
          if (own !== latest || this.signal.aborted) return;
          if (text !== shown) draw(data);
          shown = text;
          this.report(null);
          pause = Math.max(pause, REST_PER_LOAD * (performance.now() - started));
        }
      } catch (error) {
        if (own === latest) this.report(error);
        if (mayPass(error)) pause = Math.min(pause, RETRY_MILLISECONDS);
      }
      if (own === latest && !this.signal.aborted) timer = setTimeout(refresh, pause);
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
