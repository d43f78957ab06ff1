// One chart for each figure, with a line for each run, or for the mean of a group of seeds.

const COLOURS = ["#2f7ed8", "#e8771a", "#1f9e6e", "#c4459a", "#8a63d2", "#a88a00", "#0fa3b1", "#7d8590"];
const HEADLINE = [
  "val/success", "train/success", "train/reward", "train/format_rate",
  "val/state_estimation_f1", "val/transition_modeling_f1", "train/entropy", "train/logprob_gap",
];
const BOX = { width: 300, height: 150, left: 46, right: 294, top: 8, bottom: 132 };
const DENSE = 40; // With fewer points, each is drawn and nothing is smoothed.
const TRAINED = RUNS.filter((run) => Object.keys(run.curves).length);
const LINES = [...Map.groupBy(TRAINED, (run) => run.group ?? run.name)].map(([group, runs], place) => ({
  name: runs.length > 1 ? `${group} (mean of ${runs.length})` : runs[0].name,
  curves: meanCurves(runs),
  colour: COLOURS[place % COLOURS.length],
}));

// A step counts only if every run has it, or the mean would jump where one run ends.
function meanCurves(runs) {
  const curves = Object.keys(runs[0].curves).map((name) => {
    const byStep = Map.groupBy(runs.flatMap((run) => run.curves[name] ?? []), ([step]) => step);
    const whole = [...byStep].filter(([, points]) => points.length >= runs.length);
    return [name, whole.map(([step, points]) => [step, points.reduce((sum, [, value]) => sum + value, 0) / points.length])];
  });
  return Object.fromEntries(curves.filter(([, points]) => points.length));
}

function smoothed(points, keep) {
  let total = 0;
  let weight = 0;
  return points.map(([step, value]) => {
    total = total * keep + value;
    weight = weight * keep + 1;
    return [step, total / weight];
  });
}

function extent(values) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const margin = low === high ? Math.abs(low) / 2 || 1 : 0;
  return [low - margin, high + margin];
}

function chart(name) {
  const lines = LINES.filter((line) => Object.hasOwn(line.curves, name));
  const every = lines.flatMap((line) => line.curves[name]);
  const last = every.reduce((most, [step]) => Math.max(most, step), 1);
  const [low, high] = extent(every.map(([, value]) => value));
  const x = (step) => BOX.left + (step / last) * (BOX.right - BOX.left);
  const y = (value) => BOX.bottom - ((value - low) / (high - low)) * (BOX.bottom - BOX.top);
  const path = (points) => points.map(([step, value]) => `${x(step)},${y(value)}`).join(" ");

  const plot = svg("svg", { viewBox: `0 0 ${BOX.width} ${BOX.height}`, role: "img", "aria-label": name });
  for (const value of [low, (low + high) / 2, high]) {
    plot.append(
      svg("line", { x1: BOX.left, x2: BOX.right, y1: y(value), y2: y(value) }),
      svg("text", { x: BOX.left - 4, y: y(value) + 3, "text-anchor": "end" }, figure(value)),
    );
  }
  plot.append(
    svg("text", { x: BOX.left, y: BOX.height - 4 }, "0"),
    svg("text", { x: BOX.right, y: BOX.height - 4, "text-anchor": "end" }, `step ${last}`),
  );
  for (const { curves, colour } of lines) {
    const points = curves[name];
    const isDense = points.length > DENSE;
    const drawn = isDense ? smoothed(points, Number(byId("smoothing").value)) : points;
    plot.append(
      ...(isDense
        ? [svg("polyline", { class: "raw", points: path(points), stroke: colour })]
        : points.map(([step, value]) => svg("circle", { cx: x(step), cy: y(value), r: 2, fill: colour }))),
      svg("polyline", { class: "curve", points: path(drawn), stroke: colour }),
    );
  }

  const readout = html("output", {});
  function read(step, prefix) {
    const nearest = (points) => points.reduce((a, b) => (Math.abs(b[0] - step) < Math.abs(a[0] - step) ? b : a));
    const values = lines.map(({ curves, colour }) => painted(html("span", {}, figure(nearest(curves[name])[1])), "color", colour));
    readout.replaceChildren(html("span", { class: "faint" }, prefix), ...values);
  }
  plot.addEventListener("pointermove", (event) => {
    const across = (event.offsetX / plot.clientWidth) * BOX.width;
    const step = Math.round(Math.min(Math.max((across - BOX.left) / (BOX.right - BOX.left), 0), 1) * last);
    read(step, `near ${step}`);
  });
  plot.addEventListener("pointerleave", () => read(last, ""));
  read(last, "");
  return html("figure", {}, html("figcaption", {}, html("h3", {}, name), readout), plot);
}

function showCharts() {
  const wanted = byId("metric-filter").value.trim().toLowerCase();
  const names = [...new Set(LINES.flatMap((line) => Object.keys(line.curves)))].sort();
  const shown = wanted ? names.filter((name) => name.toLowerCase().includes(wanted)) : HEADLINE.filter((name) => names.includes(name));
  byId("charts").replaceChildren(...(shown.length ? shown.map(chart) : ["No figure has such a name."]));
}

byId("curves").hidden = !LINES.length;
byId("comparison").append(
  ...(RUNS[0].table ?? []).map((row, place) => html("tr", {}, row.map((cell) => html(place ? "td" : "th", {}, cell)))),
);
byId("legend").append(
  ...LINES.map(({ name, colour }) => html("span", {}, painted(html("i", { class: "swatch" }), "background", colour), name)),
);
for (const id of ["metric-filter", "smoothing"]) byId(id).addEventListener("input", showCharts);
showCharts();
