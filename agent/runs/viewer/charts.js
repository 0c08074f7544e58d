// Line plots and bar lists.

const PLOT = { width: 340, height: 168, left: 38, right: 14, top: 8, bottom: 32 };

/** Accuracy against a logarithmic x. A line has `run`, `name`, `dashed` and points of `{x, k, mean, low, high}`. */
function linePlot(lines, axis, tickNear = (x) => x) {
  const points = lines.flatMap((line) => line.points);
  if (!points.length) return html("p.muted", "Nothing was scored.");
  const least = Math.min(...points.map((point) => point.x));
  const most = Math.max(...points.map((point) => point.x));
  const top = Math.ceil(Math.max(...points.map((point) => point.high)) * 5) / 5 || 1;
  const along = (value) => (most > least ? Math.log(value / least) / Math.log(most / least) : 0.5);
  const x = (value) => PLOT.left + 8 + along(value) * (PLOT.width - PLOT.left - PLOT.right - 8);
  const y = (share) => PLOT.top + (1 - share / top) * (PLOT.height - PLOT.top - PLOT.bottom);
  const grid = [0, 0.25, 0.5, 0.75, 1].map((part) => [
    svg("line", { class: "rule", x1: PLOT.left, x2: PLOT.width, y1: y(part * top), y2: y(part * top) }),
    svg("text", { class: "end", x: PLOT.left - 6, y: y(part * top) + 4 }, `${Math.round(part * top * 100)}%`),
  ]);
  const ticks = spaced(
    points.map((point) => tickNear(point.x)),
    x,
  );
  return svg(
    "svg",
    {
      class: "plot",
      viewBox: `0 0 ${PLOT.width} ${PLOT.height}`,
      role: "img",
      "aria-label": `Accuracy against ${axis}`,
    },
    grid,
    ticks.map((tick) => svg("text", { x: x(tick), y: y(0) + 15 }, short(tick))),
    svg("text", { x: (PLOT.left + PLOT.width) / 2, y: PLOT.height - 2 }, axis),
    lines.map((line) => drawLine(line, x, y)),
  );
}

/** Those of the values whose labels do not run into each other. */
function spaced(values, x) {
  const kept = [];
  for (const value of values.toSorted((a, b) => a - b)) {
    if (!kept.length || x(value) - x(kept.at(-1)) > 34) kept.push(value);
  }
  return kept;
}

function drawLine({ run, name, dashed, points }, x, y) {
  const trace = (field) => points.map((point) => `${x(point.x)},${y(point[field])}`);
  const interval = (point) => svg("line", { x1: x(point.x), x2: x(point.x), y1: y(point.low), y2: y(point.high) });
  const describe = (point) =>
    `${run.run}: ${name}@${point.k} is ${percent(point.mean)} (${percent(point.low)} to ${percent(point.high)})`;
  const band = svg("polygon", { points: [...trace("high"), ...trace("low").reverse()].join(" ") });
  return svg(
    "g",
    { class: `line ${run.colour} ${dashed ? "dashed" : ""}` },
    !dashed && (points.length > 1 ? band : points.map(interval)),
    svg("polyline", { points: trace("mean").join(" ") }),
    points.map((point) =>
      svg("circle", { cx: x(point.x), cy: y(point.mean), r: 3.5 }, svg("title", {}, describe(point))),
    ),
  );
}

/** Rows of `[name, count, tone]`. */
function bars(rows, none) {
  const total = sum(rows.map(([, count]) => count));
  if (!total) return html("p.muted", none);
  return html(
    "div.bars",
    rows.map(([name, count, tone = "plain"]) => [
      htmlWith("span", { title: name }, name),
      html("span.track", htmlWith(`span.${tone}`, { style: { width: `${(100 * count) / total}%` } })),
      html("span.count", whole(count)),
    ]),
  );
}

/** `[value, count]` pairs in order, as the rows of at most `most` bars. */
function binned(pairs, most) {
  if (pairs.length <= most) return pairs.map(([value, count]) => [short(value), count]);
  const low = pairs[0][0];
  const width = (pairs.at(-1)[0] - low) / most;
  const rows = Array.from({ length: most }, (_, bin) => [
    `${short(low + bin * width)} to ${short(low + (bin + 1) * width)}`,
    0,
  ]);
  for (const [value, count] of pairs) rows[Math.min(most - 1, Math.floor((value - low) / width))][1] += count;
  return rows;
}
