// Requests and errors at a glance. Plain SVG, because a page may hold hundreds of these.
import { h, svg } from "./dom.js";
import * as format from "./format.js";
import { HISTORY_SECONDS } from "./measure.js";

const STEP = 3;
const WIDTH = HISTORY_SECONDS / STEP - 1;
const HEIGHT = 40;

/** Steps begin at fixed times, or the line would shimmer as it moves. @param {Series} history @param {Figure} figure */
function averages(history, figure) {
  const shift = history.start % STEP;
  return Array.from({ length: WIDTH + 1 }, (_, step) => {
    const values = history[figure].slice(Math.max(0, step * STEP - shift), (step + 1) * STEP - shift).map(Number);
    return values.reduce((sum, value) => sum + value) / values.length;
  });
}

/** @returns {Part<Series>} */
export function sparkline() {
  const [area, line, errors] = ["area", "line", "errors"].map((name) => svg("path", { class: name }));
  const picture = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" }, area, errors, line);
  const element = h("div", { class: "sparkline", role: "img" }, picture);
  return {
    element,
    update(history) {
      const requests = averages(history, "requests");
      const failures = averages(history, "errors");
      const top = Math.max(1, ...requests, ...failures) * 1.08;
      /** @param {number} value */
      const y = (value) => (HEIGHT - (value / top) * HEIGHT).toFixed(1);
      const points = requests.map((value, x) => `${x} ${y(value)}`).join("L");
      line.setAttribute("d", `M${points}`);
      area.setAttribute("d", `M0 ${HEIGHT}L${points}V${HEIGHT}Z`);
      // One error among thousands of requests must still leave a mark.
      errors.setAttribute(
        "d",
        failures.map((value, x) => (value ? `M${x} ${HEIGHT}V${y(Math.max(value, top / 12))}` : "")).join(""),
      );
      const peak = format.number(Math.max(...history.requests.map(Number)));
      element.setAttribute("aria-label", `Requests over five minutes, at most ${peak} a second.`);
    },
  };
}
