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

  const plot = (element, { data, layout }) => Plotly.react(element, data, { template, ...layout }, config);

  function save(figure) {
    const chart = figure.querySelector(".chart");
    const filename = figure.querySelector("h3").textContent.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-");
    const title = {
      text: chart.layout.meta.title, font: { size: 14, weight: 600 }, automargin: true,
      x: 0, y: 1, yref: "container", yanchor: "top", pad: { t: 12, l: 8, b: 6 },
    };
    const size = { width: Math.max(chart.clientWidth, 560), height: chart.clientHeight + 32 };
    Plotly.downloadImage({ data: chart.data, layout: { ...chart.layout, ...size, title } }, { format: "svg", filename, ...size });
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
  return { plot, save };
})();
