// Draws the network, and zooms and pans it. Names only ever become text.
window.networkMap = (svg, { onNode, onLink }) => {
  const EDGE = 28, MOST_LABELS = 60, MOST_ZOOM = 200;
  let scene = null, frame = null, zoom = 1, pan = [0, 0], dragged = 0;

  function set(element, attributes) {
    for (const [name, value] of Object.entries(attributes)) {
      if (element.getAttribute(name) !== String(value)) element.setAttribute(name, value);
    }
    return element;
  }

  function shape(parent, name, attributes = {}, text = "") {
    const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", name));
    element.textContent = text;
    return set(element, attributes);
  }

  function build(layout) {
    const { ids, links, positions, margin } = layout;
    const onClick = (element, action) => element.addEventListener("click", () => dragged > 4 || action());
    svg.replaceChildren();
    const wires = links.map(() => shape(svg, "line"));
    const grips = links.map(([one, two]) => {
      const grip = shape(svg, "line", { class: "grip" });
      shape(grip, "title", {}, `link from ${ids[one]} to ${ids[two]}`);
      onClick(grip, () => onLink(ids[one], ids[two]));
      return grip;
    });
    const nodes = ids.map((id) => {
      const node = shape(svg, "circle");
      shape(node, "title");
      onClick(node, () => onNode(id));
      return node;
    });
    const bounds = [0, 1].map((axis) => {
      const values = positions.map((position) => position[axis]);
      return [Math.min(...values) - margin, Math.max(...values) + margin];
    });
    scene = { ...layout, wires, grips, nodes, bounds, names: shape(svg, "g"), marks: shape(svg, "g", { id: "marks" }) };
    frame = null;
    place();
  }

  function project([x, y]) {
    const [[left, right], [bottom, top]] = scene.bounds, { width, height } = scene.box;
    const unit = (Math.max((right - left) / (width - 3 * EDGE), (top - bottom) / (height - 2 * EDGE)) || 1) / zoom;
    return [width / 2 + pan[0] + (x - (left + right) / 2) / unit, height / 2 + pan[1] - (y - (bottom + top) / 2) / unit];
  }

  // Nodes are named once few enough are in view.
  function place() {
    if (!scene) return;
    const { width, height } = (scene.box = svg.getBoundingClientRect());
    const at = (frame?.positions ?? scene.positions).map(project);
    const r = (scene.radius = Math.min(0.62 * scene.size * Math.min(width / 660, 1) ** 0.5 * zoom ** 0.7, 10));
    scene.nodes.forEach((node, index) => set(node, { cx: at[index][0], cy: at[index][1], r }));
    scene.links.forEach(([one, two], index) => {
      const ends = { x1: at[one][0], y1: at[one][1], x2: at[two][0], y2: at[two][1] };
      set(scene.wires[index], ends);
      set(scene.grips[index], ends);
    });
    const inView = [...at.keys()].filter((i) => at[i][0] > 0 && at[i][0] < width && at[i][1] > 0 && at[i][1] < height);
    scene.names.replaceChildren();
    const named = inView.length > MOST_LABELS ? [] : inView;
    const texts = named.map((index) => shape(scene.names, "text", {}, scene.labels[index]));
    consensor.arrangeNames(texts, named.map((index) => scene.nodes[index]), svg);
    svg.classList.toggle("zoomed", zoom > 1);
    svg.classList.toggle("crowded", r < 4);
    mark();
  }

  // Dead and cut-off nodes are drawn over all else, whether or not they are among those shown.
  function mark() {
    scene.marks.replaceChildren();
    const least = frame?.counts["cut-off"] <= 20 ? 7 : 0; // a few must stand out, and many must not merge
    for (const [kind, id, position] of frame?.troubled ?? []) {
      const [x, y] = project(position), r = kind === "dead" ? Math.max(0.7 * scene.radius, 4.5) : Math.max(1.3 * scene.radius + 0.5, least);
      const outline = kind === "dead" ? `l${2 * r} ${2 * r}m0 ${-2 * r}l${-2 * r} ${2 * r}` : `h${2 * r}v${2 * r}h${-2 * r}z`;
      shape(scene.marks, "path", { class: kind, d: `M${x - r} ${y - r}${outline}`, "aria-label": `node ${id}: ${kind}` });
    }
  }

  function colour(power, [least, most]) {
    const level = Math.min(Math.max((power - least) / (most - least), 0), 1);
    const upper = Math.max(scene.scale.findIndex(([at]) => at >= level), 1);
    const [[from, cool], [to, warm]] = scene.scale.slice(upper - 1);
    return `color-mix(in srgb, ${cool}, ${warm} ${Math.round((100 * (level - from)) / (to - from))}%)`;
  }

  function paint(next) {
    frame = next;
    if (frame.positions) place();
    else if (live.changes(scene.marks, frame.troubled)) mark();
    scene.wires.forEach((wire, index) => set(wire, { class: frame.links[index] }));
    scene.nodes.forEach((node, index) => {
      const power = frame.powers[index], known = power !== null, state = frame.nodes[index];
      const words = { d: ": dead", n: ": yet to join" }[state] ?? (known ? `: error ${(10 ** power).toExponential(1)}` : "");
      set(node, { class: state, style: known ? `--error:${colour(power, frame.range)}` : "" });
      node.firstChild.textContent = `node ${scene.ids[index]}${words}`;
    });
  }

  // `about` is the point that stays put, from the middle of the map.
  function zoomBy(factor, about = [0, 0]) {
    const next = Math.min(Math.max(zoom * factor, 1), MOST_ZOOM);
    pan = next === 1 ? [0, 0] : pan.map((shift, axis) => about[axis] + ((shift - about[axis]) * next) / zoom);
    zoom = next;
    place();
  }

  svg.addEventListener("wheel", (event) => {
    if (!scene || (zoom === 1 && event.deltaY > 0)) return;
    event.preventDefault();
    const { left, top, width, height } = svg.getBoundingClientRect();
    zoomBy(event.deltaY < 0 ? 1.25 : 0.8, [event.clientX - left - width / 2, event.clientY - top - height / 2]);
  }, { passive: false });
  svg.addEventListener("pointerdown", () => (dragged = 0));
  svg.addEventListener("pointermove", (event) => {
    if (!event.buttons || zoom === 1) return;
    dragged += Math.hypot(event.movementX, event.movementY);
    pan = [pan[0] + event.movementX, pan[1] + event.movementY];
    place();
  });
  addEventListener("resize", place);
  return { build, paint, zoomBy };
};
