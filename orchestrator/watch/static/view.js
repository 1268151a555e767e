// The live view of a run: its controls, and the words round the map.
(() => {
  const { $, ask, changes, follow } = live;
  const element = (name, properties) => Object.assign(document.createElement(name), properties);
  const list = (id, lines) => changes($(id), lines) && $(id).replaceChildren(...lines.map((textContent) => element("li", { textContent })));
  let stage = 0;

  // One that is taken shows as pending, and then among the events.
  async function command(kind, nodes) {
    if ($("commands").disabled) return;
    const rounds = $("rounds").value === "" ? null : Number($("rounds").value);
    const reply = await ask("command", { stage, kind, nodes, rounds }).catch(() => null);
    $("answer").textContent = reply ? await reply.text() : "The command did not reach the run.";
  }
  const cut = (one, two) => command("cut", [one, two]), sleep = (node) => command("sleep", [node]);
  const map = networkMap($("network"), { onNode: sleep, onLink: cut });

  function build(layout) {
    map.build(layout);
    $("ramp").style.background = `linear-gradient(to right, ${layout.scale.map(([at, colour]) => `${colour} ${100 * at}%`)})`;
    $("sampled").textContent = layout.note;
    $("answer").textContent = "";
  }

  function paint(frame) {
    map.paint(frame);
    for (const [id, count] of Object.entries(frame.counts)) $(id).textContent = count.toLocaleString("en");
    for (const id of ["cut-off", "absent"]) $(id).parentElement.hidden = !frame.counts[id];
    ["least", "most"].forEach((id, at) => ($(id).textContent = String(frame.range[at]).replace("-", "−")));
    $("parts").textContent = frame.parts > 1 ? `Split into ${frame.parts.toLocaleString("en")} parts` : frame.parts ? "In one part" : "";
    $("parts").classList.toggle("split", frame.parts > 1);
    $("waiting").hidden = frame.powers.some((power) => power !== null);
    $("scale").hidden = !$("waiting").hidden;
    $("round").textContent = `${frame.label} · round ${frame.round.toLocaleString("en")} · ${frame.bytes} sent`;
    list("events", frame.events);
    for (const button of $("algorithms").children) button.setAttribute("aria-pressed", button.textContent === frame.label);
  }

  function show(state) {
    $("speeds").disabled = !state.paced || state.finished;
    $("commands").disabled = !state.steerable;
    $("faults").hidden = state.finished && !state.commands.length;
    $("network").classList.toggle("steerable", state.steerable);
    $("hint").textContent = state.steerable
      ? "Click a link to cut it, or a node to put it to sleep. It affects this algorithm alone, and is recorded."
      : "Commands are taken during the first trial of a run in lockstep.";
    for (const button of $("speeds").children) button.setAttribute("aria-pressed", button.value === state.speed);
    list("pending", state.commands);
    if (state.layout) build(state.layout);
    if (state.frames.length > 1) {
      $("algorithms").append(...state.frames.flatMap((frame) => [" ", element("button", { textContent: frame.label, onclick: () => paint(frame) })]));
    }
    if (state.frames.length) paint(state.frames[0]);
    stage = state.stage;
  }

  // The next answer may be another run's, so it is asked for whole.
  function lost() {
    $("speeds").disabled = $("commands").disabled = true;
    stage = 0;
  }

  $("cut").onclick = () => cut($("one").value.trim(), $("two").value.trim());
  $("sleep").onclick = () => sleep($("sleeper").value.trim());
  $("heal").onclick = () => command("heal", []);
  for (const [id, factor] of [["zoom-in", 2], ["zoom-out", 0.5], ["zoom-fit", 0]]) $(id).onclick = () => map.zoomBy(factor);
  for (const button of $("speeds").children) button.onclick = () => ask("speed", button.value).catch(() => {});
  follow({ pollMs: 120, query: () => `stage=${stage}`, show, lost });
})();
