// Where a balancer's members are discovered, and how that is going.
import { h, keyedList, setText } from "./dom.js";
import * as format from "./format.js";
import { store } from "./store.js";
import { badge } from "./widgets.js";

/** @type {Record<string, Status>} */
const STATUSES = {
  failing: { label: "Failing", tone: "warn", icon: "warning" },
  working: { label: "Working", tone: "good", icon: "up" },
  waiting: { label: "Waiting", tone: "idle", icon: "standby" },
};

/** @returns {Part<Discovery>} */
function sourceLine() {
  const status = badge();
  const name = h("b");
  const count = h("span");
  const why = h("span", { class: "why" });
  const success = h("time");
  return {
    element: h("li", {}, status.element, h("span", { class: "words" }, name, count, why), success),
    update({ source, target, members, lastsuccess, error }) {
      status.update(STATUSES[error ? "failing" : lastsuccess ? "working" : "waiting"]);
      setText(name, `${source} ${target}`);
      setText(count, format.plural(members, "member"));
      setText(why, error);
      const age = lastsuccess && format.span(Math.max(0, store.updated - Date.parse(lastsuccess)));
      setText(success, age ? `Last success ${age} ago` : "No success yet");
    },
  };
}

/** Hidden for a balancer without BallastDiscover. @returns {Part<Balancer>} */
export function discoveryPanel() {
  const list = h("ul", { class: "findings" });
  const show = keyedList(list, (/** @type {Discovery} */ line) => `${line.source} ${line.target}`, sourceLine);
  const element = h("section", { class: "card panel discovery" }, h("header", {}, h("h2", {}, "Discovery")), list);
  return {
    element,
    update({ discovery }) {
      element.hidden = !discovery;
      show(discovery ?? []);
    },
  };
}
