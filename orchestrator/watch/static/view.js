// Asks the run for its state several times a second and draws it. Names only ever become text.
(() => {
  const POLL_MS = 120, WIDTH = 660, HEIGHT = 540, EDGE = 26, MOST_LABELS = 60;
  const $ = (id) => document.getElementById(id);
  const lead = document.querySelector(".lead"), network = $("network");
  const charted = {};
  let stage = 0, scene = null;

  const ask = (path, body) =>
    fetch(path, { method: body ? "POST" : "GET", headers: { "X-Consensor": "1" }, body: JSON.stringify(body) });

  async function command(kind, nodes, done) {
    const rounds = kind === "sleep" ? Number($("rounds").value) : undefined;
    const reply = await ask("command", { stage, kind, nodes, rounds });
    $("answer").textContent = reply.ok ? done : await reply.text();
    $("answer").classList.toggle("refused", !reply.ok);
  }
  const cut = (one, two) => command("cut", [one, two], `Asked to cut the link from ${one} to ${two}.`);
  const sleep = (node) => command("sleep", [node], `Asked node ${node} to sleep.`);

  function shape(parent, name, attributes = {}, text = "") {
    const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", name));
    element.textContent = text;
    return set(element, attributes);
  }

  function set(element, attributes) {
    for (const [name, value] of Object.entries(attributes)) {
      if (element.getAttribute(name) !== String(value)) element.setAttribute(name, value);
    }
    return element;
  }

  function build(layout) {
    const { ids, links, size } = layout;
    const onClick = (element, action) => element.addEventListener("click", () => $("commands").disabled || action());
    network.replaceChildren();
    const wires = links.map(() => shape(network, "line"));
    const grips = links.map(([one, two]) => {
      const grip = shape(network, "line", { class: "grip" });
      shape(grip, "title", {}, `link from ${ids[one]} to ${ids[two]}`);
      onClick(grip, () => cut(ids[one], ids[two]));
      return grip;
    });
    const nodes = ids.map((id) => {
      const node = shape(network, "circle", { r: size * 0.62 });
      shape(node, "title");
      onClick(node, () => sleep(id));
      return node;
    });
    const labels = ids.length > MOST_LABELS ? [] : ids.map((id) => shape(network, "text", {}, id.slice(0, 12)));
    scene = { ...layout, wires, grips, nodes, labels, project: projection(layout) };
    move(layout.positions);
    const stops = layout.scale.map(([at, colour]) => `${colour} ${100 * at}%`);
    $("ramp").style.background = `linear-gradient(to right, ${stops})`;
    $("sampled").textContent = layout.note;
    $("answer").textContent = "";
  }

  function projection({ positions, margin }) {
    const [[left, right], [bottom, top]] = [0, 1].map((axis) => {
      const values = positions.map((position) => position[axis]);
      return [Math.min(...values) - margin, Math.max(...values) + margin];
    });
    const unit = Math.max((right - left) / (WIDTH - 4 * EDGE), (top - bottom) / (HEIGHT - 2 * EDGE)) || 1;
    return ([x, y]) => [WIDTH / 2 + (x - (left + right) / 2) / unit, HEIGHT / 2 - (y - (bottom + top) / 2) / unit];
  }

  function move(positions) {
    const at = positions.map(scene.project), offset = scene.size * 0.6;
    scene.nodes.forEach((node, index) => set(node, { cx: at[index][0], cy: at[index][1] }));
    scene.labels.forEach((label, index) => set(label, { x: at[index][0] + offset, y: at[index][1] - offset }));
    scene.links.forEach(([one, two], index) => {
      const ends = { x1: at[one][0], y1: at[one][1], x2: at[two][0], y2: at[two][1] };
      set(scene.wires[index], ends);
      set(scene.grips[index], ends);
    });
  }

  function colour(power, [least, most]) {
    const level = Math.min(Math.max((power - least) / (most - least), 0), 1);
    const upper = Math.max(scene.scale.findIndex(([at]) => at >= level), 1);
    const [[from, cool], [to, warm]] = scene.scale.slice(upper - 1);
    return `color-mix(in srgb, ${cool}, ${warm} ${Math.round((100 * (level - from)) / (to - from))}%)`;
  }

  function paint(frame) {
    if (frame.positions) move(frame.positions);
    scene.wires.forEach((wire, index) => set(wire, { class: frame.links[index] }));
    scene.nodes.forEach((node, index) => {
      const power = frame.powers[index], known = power !== null;
      set(node, { class: frame.nodes[index], style: known ? `--error:${colour(power, frame.range)}` : "" });
      node.firstChild.textContent = `node ${scene.ids[index]}` + (known ? `: error ${(10 ** power).toExponential(1)}` : "");
    });
    ["awake", "asleep", "dead"].forEach((id, at) => ($(id).textContent = frame.counts[at].toLocaleString("en")));
    ["least", "most"].forEach((id, at) => ($(id).textContent = String(frame.range[at]).replace("-", "−")));
    $("waiting").hidden = frame.powers.some((power) => power !== null);
    $("scale").hidden = !$("waiting").hidden;
    $("round").textContent = `Round ${frame.round.toLocaleString("en")} · ${frame.bytes} sent`;
    const item = (textContent) => Object.assign(document.createElement("li"), { textContent });
    $("events").replaceChildren(...frame.events.map(item));
  }

  async function show(state) {
    $("speeds").disabled = !state.paced || state.finished;
    $("commands").disabled = !state.steerable;
    network.classList.toggle("steerable", state.steerable);
    $("hint").textContent = state.steerable
      ? "Click a link to cut it, or a node to put it to sleep. It affects this algorithm alone, and is recorded."
      : "Commands are taken in the first trial of a run in lockstep.";
    for (const button of $("speeds").children) button.setAttribute("aria-pressed", button.value === state.speed);
    if (state.layout) build(state.layout);
    if (state.frame) paint(state.frame);
    stage = state.stage ?? 0;
    if (state.title) lead.textContent = `${state.speed === "paused" ? "Paused in" : "Running"} ${state.title}.`;
    for (const figure of document.querySelectorAll("figure")) {
      const chart = state.charts?.find(({ metric }) => metric === figure.id), text = JSON.stringify(chart);
      figure.hidden = !chart;
      if (!chart || charted[figure.id] === text) continue;
      charted[figure.id] = text;
      figure.querySelector("h3").textContent = chart.title;
      await consensor.plot(figure.querySelector(".chart"), chart);
    }
  }

  async function follow() {
    let state;
    try {
      state = await (await ask(`state?stage=${stage}`)).json();
    } catch {
      $("speeds").disabled = $("commands").disabled = true;
      lead.textContent = "The run has stopped. This is the last that was seen of it.";
      return;
    }
    await show(state);
    if (state.finished) lead.textContent = "Finished. The terminal has the results and the path of the report.";
    else setTimeout(follow, POLL_MS);
  }

  $("cut").onclick = () => cut($("one").value.trim(), $("two").value.trim());
  $("sleep").onclick = () => sleep($("sleeper").value.trim());
  $("heal").onclick = () => command("heal", [], "Asked to heal every cut and partition.");
  for (const button of $("speeds").children) button.onclick = () => ask("speed", button.value);
  follow();
})();
