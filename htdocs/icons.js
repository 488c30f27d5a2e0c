// Line icons on a 16 by 16 grid. Every state has a shape of its own, so none depends on colour.
import { svg } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5Z";

export const SHAPES = {
  up: `${RING}M5.4 8.2l1.8 1.8l3.4-3.8`,
  warming: "M2 12l4-4l2.5 2.5L14 5M10.5 5H14v3.5",
  warning: "M8 2l6.5 11.5h-13ZM8 6.5v3M8 11.5v.1",
  down: "M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65H5.4L1.75 10.6V5.4ZM6 6l4 4M10 6l-4 4",
  draining: "M8 2v8M4.75 7L8 10.25L11.25 7M3 13.5h10",
  off: `${RING}M3.6 12.4l8.8-8.8`,
  standby: `${RING}M6.5 6v4M9.5 6v4`,
  slow: `${RING}M8 4.75V8l2.25 1.5`,
  flapping: "M1.5 11.5H4v-7h4v7h4v-7h2.5",
  check: "M3 8.5l3.25 3.25L13 4.5",
  close: "M4 4l8 8M12 4l-8 8",
  plus: "M8 3v10M3 8h10",
  revert: "M3 3v3.5h3.5M3.3 6.5A5 5 0 1 1 3.6 10.5",
  settings: "M2 4.5h6M11.5 4.5H14M2 11.5h2.5M8 11.5h6M9.75 2.75v3.5M6.25 9.75v3.5",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 0 0 0-9ZM10.5 10.5L14 14",
  person: "M8 2.5a2.5 2.5 0 1 0 0 5a2.5 2.5 0 0 0 0-5ZM3 13.5c.5-4.5 9.5-4.5 10 0",
  theme: `${RING}M8 2v12M8 5h5M8 8h6M8 11h5`,
  lock: "M3.5 7.5h9v6h-9ZM5.5 7.5V5a2.5 2.5 0 0 1 5 0v2.5",
  logo: "M1.5 7h13l-2.5 3.5H4ZM8 1.5V7M8 10.5v3.5M6 14h4",
};

/** @param {keyof typeof SHAPES} name */
export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: SHAPES[name] }));
}
