// Draws each figure from the JSON beside it, and gives every chart the same look.
window.consensor = (() => {
  const axis = {
    gridcolor: "#e9edf2", linecolor: "#b8c1cc", showline: true, zeroline: false, ticks: "outside",
    ticklen: 4, tickcolor: "#b8c1cc", automargin: true, title: { standoff: 8 }, exponentformat: "power",
    minexponent: 4, minorloglabels: "none",
  };
  const template = {
    layout: {
      font: { family: "system-ui, 'Segoe UI', Helvetica, Arial, sans-serif", size: 12, color: "#1c2430" },
      margin: { l: 56, r: 14, t: 10, b: 44 }, xaxis: axis, yaxis: axis, hovermode: "closest",
      hoverlabel: { namelength: -1 }, paper_bgcolor: "#fff", plot_bgcolor: "#fff",
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", tracegroupgap: 0 },
    },
  };
  const config = { responsive: true, displayModeBar: false, showTips: false };

  // Where a name may stand beside its node, in order of preference, by Plotly's words.
  const SIDES = {
    "top center": [0, -1], "bottom center": [0, 1], "middle right": [1, 0], "middle left": [-1, 0],
    "top right": [1, -1], "top left": [-1, -1], "bottom right": [1, 1], "bottom left": [-1, 1],
  };
  const PHONE = 450, NAMED = '[class*="tracenamed"]';
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

  // Moves each name to a side of its node where it covers no node or other name, or else hides it.
  // The last names choose first. Gives each one's side, or null.
  function arrangeNames(texts, nodes, frame) {
    for (const text of texts) text.style.translate = "";
    const [sizes, taken, [edge]] = [texts, nodes, [frame]].map((own) => own.map((one) => one.getBoundingClientRect()));
    const sides = [];
    for (const [at, { width, height, x, y }] of [...sizes.entries()].reverse()) {
      const node = taken[at];
      const boxes = Object.entries(SIDES).map(([side, [across, down]]) => {
        const reach = across && down ? 0.8 : 1;
        const left = node.x + (node.width - width + across * (reach * node.width + width + 3)) / 2;
        const top = node.y + (node.height - height + down * (reach * node.height + height)) / 2;
        return { side, left, top: top + 2, right: left + width, bottom: top + height - 2 };
      });
      const inFrame = (box) => box.left >= edge.left && box.right <= edge.right && box.top >= edge.top && box.bottom <= edge.bottom;
      const box = width && boxes.find((one) => inFrame(one) && !taken.some((other) => other !== node && overlap(one, other)));
      Object.assign(texts[at].style, box ? { translate: `${box.left - x}px ${box.top - 2 - y}px`, visibility: "" } : { visibility: "hidden" });
      if (box) taken.push(box);
      sides[at] = box?.side ?? null;
    }
    return sides;
  }

  function nameNodes(chart) {
    const [texts, nodes] = [".textpoint text", ".point"].map((part) => [...chart.querySelectorAll(`${NAMED} ${part}`)]);
    if (!texts.length) return;
    chart.sides = arrangeNames(texts, nodes, chart);
    chart.parentElement.classList.toggle("crowded", texts.some((text, at) => !chart.sides[at] && text.getBoundingClientRect().width));
  }

  async function plot(chart, { data, layout }) {
    const first = !chart.data;
    if (layout.xaxis.visible === false && chart.clientWidth < PHONE) {
      for (const { marker, textposition } of data) if (marker?.size > 8 && textposition !== "middle center") marker.size *= 0.7;
    }
    await Plotly.react(chart, data, { template, ...layout }, config);
    if (first) chart.on("plotly_afterplot", () => nameNodes(chart));
    nameNodes(chart);
  }

  function save(figure) {
    const chart = figure.querySelector(".chart");
    const filename = figure.querySelector("h3").textContent.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-");
    const title = {
      text: chart.layout.meta.title, font: { size: 14, weight: 600 }, automargin: true,
      x: 0, y: 1, yref: "container", yanchor: "top", pad: { t: 12, l: 8, b: 6 },
    };
    const size = { width: Math.max(chart.clientWidth, 560), height: chart.clientHeight + 32 };
    const sides = [...(chart.sides ?? [])];
    const data = chart.data.map((trace) => (trace.uid ? { ...trace, textposition: trace.text.map(() => sides.shift() ?? "top center") } : trace));
    Plotly.downloadImage({ data, layout: { ...chart.layout, ...size, title } }, { format: "svg", filename, ...size });
  }

  function offerScales(figure) {
    const chart = figure.querySelector(".chart"), button = document.createElement("button");
    const other = () => (chart.layout.xaxis.type === "log" ? "linear" : "log");
    button.textContent = `${other()} x`;
    button.addEventListener("click", async () => {
      await Plotly.relayout(chart, { "xaxis.type": other(), "xaxis.autorange": true, "xaxis.dtick": null });
      button.textContent = `${other()} x`;
    });
    figure.querySelector(".save").before(button);
  }

  // One figure at a time, so that the page answers while the rest are drawn. A folded one waits until opened.
  async function draw() {
    for (const figure of document.querySelectorAll("figure")) {
      figure.querySelector(".save").onclick = () => save(figure);
      const source = figure.querySelector("script");
      if (!source || figure.closest("details:not([open])")) continue;
      source.remove();
      const chart = JSON.parse(source.textContent);
      await plot(figure.querySelector(".chart"), chart);
      if (chart.layout.meta.switchable) offerScales(figure);
      await new Promise((resolve) => setTimeout(resolve));
    }
    document.body.dataset.drawn = "true";
  }

  document.addEventListener("toggle", draw, true);
  draw();
  return { arrangeNames, plot, save };
})();
