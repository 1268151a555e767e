// What every live page does: asks for its state again and again, and outlasts a break in the connection.
window.live = (() => {
  const RETRY_MS = 500, PATIENCE_MS = 20_000;
  const $ = (id) => document.getElementById(id);
  const lead = document.querySelector(".lead"), name = Math.random().toString(36).slice(2);
  const shown = new WeakMap();
  const wait = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

  const ask = (path, body, more = {}) =>
    fetch(path, { method: body ? "POST" : "GET", headers: { "X-Consensor": "1" }, body: JSON.stringify(body), ...more });
  const leave = () => ask("leave", name, { keepalive: true }).catch(() => {});

  // Whether an element is to show something other than what it did.
  function changes(element, content) {
    const text = JSON.stringify(content), changed = shown.get(element) !== text;
    shown.set(element, text);
    return changed;
  }

  async function showPanels(panels) {
    const charts = $("charts");
    while (charts.children.length > panels.length) charts.lastChild.remove();
    for (const [at, { title, figure }] of panels.entries()) {
      const panel = charts.children[at] ?? charts.appendChild($("panel").content.firstElementChild.cloneNode(true));
      if (!changes(panel, figure)) continue;
      panel.querySelector("h3").textContent = title;
      panel.querySelector(".save").onclick = () => consensor.save(panel);
      figure.layout.uirevision = JSON.stringify([figure.layout.xaxis.type, figure.layout.yaxis.title]);
      const chart = panel.querySelector(".chart");
      chart.style.height = `${figure.layout.height}px`; // Plotly forgets the layout's when the window is resized
      await consensor.plot(chart, figure);
    }
  }

  // A view has `pollMs`, and may have `query()`, `show(state)` and `lost()`.
  async function follow(view) {
    addEventListener("pagehide", leave);
    for (let last = ""; ; ) {
      let state;
      try {
        const query = `page=${name}&${view.query?.() ?? ""}${document.hidden ? "&slowly=1" : ""}`;
        state = await (await ask(`state?${query}`, undefined, { signal: AbortSignal.timeout(PATIENCE_MS) })).json();
      } catch {
        lead.textContent = `The connection is lost; trying again. What is shown may be out of date. ${last}`;
        lead.classList.add("lost");
        view.lost?.();
        await wait(RETRY_MS);
        continue;
      }
      last = `Last heard at ${new Date().toLocaleTimeString("en-GB")}.`;
      if (state.finished) leave();
      document.querySelector("h1").textContent = state.title;
      document.title = `${state.title} · Consensor`;
      lead.classList.remove("lost");
      // The server's templates have escaped all text in these.
      for (const [id, html] of Object.entries(state.html)) if (changes($(id), html)) $(id).innerHTML = html;
      view.show?.(state);
      if (state.finished || !document.hidden) await showPanels(state.panels);
      lead.textContent = state.lead;
      if (state.finished) return;
      if (!document.hidden) await wait(view.pollMs);
    }
  }

  return { $, ask, changes, follow };
})();
