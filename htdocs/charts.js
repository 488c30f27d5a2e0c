// A balancer's last five minutes, as four charts with one cursor.
import { h, setText, svg } from "./dom.js";
import * as format from "./format.js";
import { HISTORY_SECONDS, latest } from "./measure.js";
import uPlot from "./vendor/uPlot.esm.js";

/** @typedef {{figure: Figure, label: string, colour: string, dash?: number[], filled?: boolean, optional?: boolean}} Line */
/** @typedef {{title: string, unit: string, text: (value: number | null) => string, least: number, lines: Line[]}} Kind */

const HEIGHT = 136;
const COUNT = { text: format.number, least: 4 };

/** Lines in one chart differ in dash or fill as well as in colour. @type {Kind[]} */
const KINDS = [
  {
    title: "Requests",
    unit: "per second",
    ...COUNT,
    lines: [{ figure: "requests", label: "requests", colour: "--blue", filled: true }],
  },
  {
    title: "Latency",
    unit: "clients' wait, over 10 s",
    text: format.latency,
    least: 0.004,
    lines: [
      { figure: "p50", label: "p50", colour: "--teal", filled: true },
      { figure: "p95", label: "p95", colour: "--violet" },
      { figure: "p99", label: "p99", colour: "--grey", dash: [1.5, 2.5] },
    ],
  },
  {
    title: "Errors and retries",
    unit: "per second",
    ...COUNT,
    lines: [
      { figure: "errors", label: "errors", colour: "--red", filled: true },
      { figure: "retries", label: "retries", colour: "--grey", dash: [2, 3] },
      { figure: "limited", label: "limited", colour: "--violet", optional: true },
    ],
  },
  {
    title: "Queue",
    unit: "most at once",
    ...COUNT,
    lines: [{ figure: "waiting", label: "waiting", colour: "--violet", filled: true }],
  },
];

/** @param {string} name */
const css = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

/** @param {Kind} kind @param {() => void} onCursor @returns {uPlot.Options} */
function optionsFor(kind, onCursor) {
  const axis = { stroke: () => css("--muted"), font: `11px ${css("--font")}`, ticks: { show: false }, gap: 4 };
  return {
    width: 300,
    height: HEIGHT,
    padding: [8, 14, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, points: { show: false }, sync: { key: "history" } },
    scales: { y: { range: (_plot, _min, max) => [0, Math.max(kind.least, max * 1.1)] } },
    hooks: { setCursor: [onCursor] },
    axes: [
      {
        ...axis,
        size: 22,
        space: 44,
        incrs: [60, 120, 300],
        grid: { show: false },
        values: (_plot, seconds) => seconds.map((second) => format.clock(second * 1000).slice(-8, -3)),
      },
      {
        ...axis,
        size: kind.least < 1 ? 52 : 38,
        space: 28,
        grid: { stroke: () => css("--line"), width: 1 },
        values: (_plot, values) => values.map((value) => (value ? kind.text(value) : "0")),
      },
    ],
    series: [
      {},
      ...kind.lines.map((line) => ({
        stroke: () => css(line.colour),
        fill: line.filled ? () => `${css(line.colour)}22` : undefined,
        width: line.dash ? 1 : 1.25,
        dash: line.dash?.map((length) => length * devicePixelRatio),
        // A second between two without answers has no line to be seen by.
        points: { show: false, size: 3, fill: () => css(line.colour), filter: isolatedPoints },
      })),
    ],
  };
}

/** @param {uPlot} plot @param {number} series */
function isolatedPoints(plot, series) {
  const values = [...plot.data[series]];
  return values.flatMap((value, at) => (value !== null && values[at - 1] === null && !values[at + 1] ? [at] : []));
}

/** @param {Line} line */
function swatch(line) {
  const mark = svg("path", { d: line.filled ? "M1 2h12v6H1Z" : "M0 5h14", "stroke-dasharray": `${line.dash ?? 0}` });
  mark.style.stroke = mark.style.fill = `var(${line.colour})`;
  return svg("svg", { class: "swatch", viewBox: "0 0 14 10", "aria-hidden": "true" }, mark);
}

/** @param {Kind} kind */
function chart(kind) {
  /** @type {Series | undefined} */
  let history;
  const values = kind.lines.map(() => h("b"));
  const legend = kind.lines.map((line, index) => h("li", {}, swatch(line), values[index], ` ${line.label}`));
  const unit = h("span", { class: "muted" }, kind.unit);
  const frame = h("div", { class: "plot", role: "img" });
  const plot = new uPlot(optionsFor(kind, showValues), [[], ...kind.lines.map(() => [])], frame);
  const resizer = new ResizeObserver(([entry]) => plot.setSize({ width: entry.contentRect.width, height: HEIGHT }));
  resizer.observe(frame);

  function showValues() {
    if (!history) return;
    const at = plot.cursor.idx ?? null;
    setText(unit, at === null ? kind.unit : `at ${format.clock((history.start + at) * 1000)}`);
    for (const [index, { figure }] of kind.lines.entries()) {
      setText(values[index], kind.text(at === null ? latest(history, figure) : history[figure][at]));
    }
  }

  return {
    element: h(
      "section",
      { class: "card chart" },
      h("header", {}, h("h2", {}, kind.title), unit),
      h("ul", { class: "legend" }, ...legend),
      frame,
    ),
    /** @param {Series} fresh */
    update(fresh) {
      history = fresh;
      const seconds = Array.from({ length: HISTORY_SECONDS }, (_, index) => fresh.start + index);
      plot.setData([seconds, ...kind.lines.map((line) => fresh[line.figure])]);
      kind.lines.forEach((line, index) => {
        const unused = Boolean(line.optional) && !fresh[line.figure].some(Boolean);
        if (legend[index].hidden !== unused) plot.setSeries(index + 1, { show: !unused });
        legend[index].hidden = unused;
      });
      const peaks = kind.lines
        .filter((_, index) => !legend[index].hidden)
        .map((line) => `${line.label} ${kind.text(Math.max(...fresh[line.figure].map(Number)))}`);
      frame.setAttribute("aria-label", `${kind.title} over five minutes. Highest: ${peaks.join(", ")}.`);
      showValues();
    },
    destroy() {
      resizer.disconnect();
      plot.destroy();
    },
  };
}

export function charts() {
  const all = KINDS.map(chart);
  return {
    element: h("div", { class: "charts" }, ...all.map((each) => each.element)),
    update: (/** @type {Series} */ history) => all.forEach((each) => each.update(history)),
    destroy: () => all.forEach((each) => each.destroy()),
  };
}
