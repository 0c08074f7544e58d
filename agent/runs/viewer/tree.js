// A task's tree: the question on the left, and a row for each leaf. Only the chosen rollout shows all its branches.

const TREE = { row: 22, column: 62, margin: 12, caption: 300, columns: 12 };

/** The places of a rollout's steps, from its root to one of them. */
function pathTo(rollout, place) {
  const path = [];
  for (let at = place; at != null; at = rollout.steps[at].parent) path.push(at);
  return path.reverse();
}

/** The chosen leaf, then the others depth first, so that no edges cross. */
function leavesOf(rollout) {
  const children = rollout.steps.map(() => []);
  const waiting = [];
  rollout.steps.forEach((step, place) => (step.parent == null ? waiting : children[step.parent]).unshift(place));
  const leaves = [];
  while (waiting.length) {
    const place = waiting.pop();
    if (place === rollout.leaf || !children[place].length) leaves.push(place);
    waiting.push(...children[place]);
  }
  return leaves.length ? leaves : [null];
}

/** The scorer's value, or else the label of the step's last paragraph. */
function worth(rollout, step) {
  if (step.value != null) return { value: step.value, text: step.value.toFixed(2) };
  const label = rollout.labels.findLast((each) => each.step === step.id);
  if (!label) return null;
  if (label.value == null) return { value: Number(label.good), text: label.good ? "good" : "bad" };
  return { value: label.value, text: label.value.toFixed(2) };
}

function drawTree(rollouts, chosen, leaf, choose) {
  const rows = rollouts.flatMap((rollout) =>
    (rollout === chosen ? leavesOf(rollout) : [rollout.leaf]).map((end) => ({
      rollout,
      end,
      path: pathTo(rollout, end),
    })),
  );
  const depth = Math.max(2, ...rows.map((row) => row.path.length));
  const column = depth > TREE.columns ? 44 : TREE.column;
  const at = (level, row) => [TREE.margin + level * column, (row + 0.5) * TREE.row];
  const width = at(depth, 0)[0] + TREE.caption;
  const lit = new Set(pathTo(chosen, leaf));
  const placed = new Map(rollouts.map((rollout) => [rollout, new Map()]));
  const [backs, edges, nodes] = [[], [], []];
  rows.forEach(({ rollout, end, path }, row) => {
    let from = at(0, 0);
    path.forEach((place, level) => {
      const known = placed.get(rollout);
      if (level && !known.has(place)) {
        const to = at(level, row);
        const on = rollout === chosen && lit.has(place);
        edges[on ? "push" : "unshift"](svg("path", { class: on ? "edge on" : "edge", d: elbow(from, to, column) }));
        nodes.push(drawNode(rollout, rollout.steps[place], to));
        known.set(place, to);
      }
      from = known.get(place) ?? from;
    });
    const on = rollout === chosen && end === leaf;
    backs.push(
      svg(
        "g",
        { class: on ? "row on" : "row", onclick: () => choose(rollout, end) },
        svg("rect", { y: row * TREE.row, width: "100%", height: TREE.row, rx: 5 }),
        caption(rollout, end, at(depth - 0.4, row)),
      ),
    );
  });
  const root = svg(
    "circle",
    { class: "root", cx: at(0, 0)[0], cy: at(0, 0)[1], r: 5 },
    svg("title", {}, "The question"),
  );
  const size = { width: "100%", height: rows.length * TREE.row, style: { minWidth: `${width}px` } };
  return html(
    "div.tree",
    svg("svg", { ...size, role: "img", "aria-label": "The task's tree" }, backs, edges, root, nodes),
  );
}

function elbow([x1, y1], [x2, y2], column) {
  if (y1 === y2) return `M${x1},${y1}H${x2}`;
  const bend = x1 + (x1 === TREE.margin ? 0 : column / 2);
  return `M${x1},${y1}H${bend}V${y2 - 8}q0,8 8,8H${x2}`;
}

function drawNode(rollout, step, [x, y]) {
  const found = worth(rollout, step);
  const tone = !found ? "" : found.value >= 2 / 3 ? "right" : found.value > 1 / 3 ? "unscored" : "wrong";
  const failed = step.results?.some(([, , error]) => error);
  const text =
    found?.text ?? (failed ? "error" : step.results ? "call" : step.sampled ? "text" : step.inputs ? "user" : "end");
  return svg(
    "g",
    { class: `node ${tone}` },
    svg("rect", { x: x - 19, y: y - 8, width: 38, height: 16, rx: 8 }),
    svg("text", { x, y: y + 3.5 }, text),
  );
}

function caption(rollout, end, [x, y]) {
  if (end !== rollout.leaf)
    return svg("text", { class: "aside", x, y: y + 4 }, rollout.steps[end].stop ? "not chosen" : "abandoned");
  const stop = rollout.usage.stop_reason ?? "failed";
  const said = rollout.answer ?? (stop === "answer" ? "nothing extracted" : stop);
  return svg(
    "text",
    { x, y: y + 4 },
    svg("tspan", { class: "aside" }, `#${rollout.sample}`),
    svg("tspan", { class: `sign ${rollout.status}`, x: x + 30 }, SIGNS[rollout.status]),
    svg("tspan", { class: rollout.answer == null ? "aside" : null, x: x + 48 }, glimpse(said, 36)),
  );
}
