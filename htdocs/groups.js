// A balancer's groups with their shares, and its rollout with both sides' figures.
import { abortRollout, act, startRollout } from "./actions.js";
import { h, keyedList, setText } from "./dom.js";
import { editor } from "./editor.js";
import * as format from "./format.js";
import { openForm } from "./forms.js";
import { store } from "./store.js";
import { badge } from "./widgets.js";

/** @type {Record<Rollout["state"], Status>} */
const STATUSES = {
  running: { label: "Rolling out", tone: "info", icon: "warming" },
  promoted: { label: "Promoted", tone: "good", icon: "up" },
  "rolled-back": { label: "Taken back", tone: "warn", icon: "revert" },
  aborted: { label: "Aborted", tone: "idle", icon: "off" },
};

/** @type {[string, (side: Side) => string][]} */
const FIGURES = [
  ["Requests", (side) => format.number(side.requests)],
  ["Errors", (side) => format.percent(side.requests ? side.errors / side.requests : null)],
  ["4xx", (side) => format.percent(side.requests ? side["4xx"] / side.requests : null)],
  ["Median", (side) => format.latency(side.p50)],
  ["p95", (side) => format.latency(side.p95)],
];

/** @param {Balancer} balancer @param {string} group */
function openRollout(balancer, group) {
  const steps = h("input", { type: "text", value: "5, 25, 100", required: true });
  const interval = h("input", { type: "text", value: "60s", required: true });
  const content = [
    h("p", {}, "The server raises its share while it does as well as the rest, and takes it back if it does worse."),
    h("label", { class: "stacked" }, "Shares, in percent", steps),
    h("label", { class: "stacked" }, "Least time at each", interval),
  ];
  openForm(`Roll out ${group}`, "Start", content, async () => {
    await startRollout(balancer, { group, steps: steps.value, interval: interval.value });
    return `Rolling out ${group}`;
  });
}

/** @param {() => Balancer} current @param {Group} first @returns {Part<Group>} */
function groupLine(current, { name }) {
  const share = h("b");
  const about = h("span", { class: "why" });
  const members = () => current().members.filter((member) => member.settings.group === name);
  const verbs = /** @type {const} */ (["Drain", "Disable", "Enable"]);
  const buttons = verbs.map((verb) =>
    h("button", { "aria-label": `${verb} group ${name}`, click: () => act(verb, current(), members()) }, verb),
  );
  const roll = h("button", { "aria-label": `Roll out ${name}`, click: () => openRollout(current(), name) }, "Roll out");
  const tools = name && !store.fields.readonly && h("span", { class: "tools" }, ...buttons, roll);
  return {
    element: h("li", {}, h("span", { class: "words" }, h("b", {}, name || "No group"), share, about), tools),
    update(group) {
      setText(share, format.percent(group.share));
      const usable = `${format.number(group.usable)} of ${format.plural(group.members, "member")} usable`;
      setText(about, [group.closed && "closed", usable, `${group.busy} in flight`].filter(Boolean).join(" · "));
      roll.disabled = current().rollout?.state === "running";
    },
  };
}

/** @param {() => Balancer} current @returns {Part<Rollout>} */
function rolloutPart(current) {
  const status = badge();
  const title = h("b");
  const why = h("span", { class: "why" });
  const abort = h("button", { class: "risky", click: () => abortRollout(current()) }, "Abort");
  const rows = [0, 1].map(() => h("tr", {}, h("th", { scope: "row" }), ...FIGURES.map(() => h("td"))));
  const head = h("tr", {}, h("td"), ...FIGURES.map(([name]) => h("th", { scope: "col" }, name)));
  return {
    element: h(
      "div",
      { class: "rollout" },
      h("p", {}, status.element, h("span", { class: "words" }, title, why), abort),
      h("table", { "aria-label": "Both sides of the rollout" }, h("thead", {}, head), h("tbody", {}, ...rows)),
    ),
    update({ group, state, step, steps, share, reason, canary, rest }) {
      status.update(STATUSES[state]);
      setText(title, `${group}, step ${step} of ${steps.length}: ${share}%`);
      setText(why, format.capital(reason));
      abort.hidden = state !== "running" || store.fields.readonly;
      [canary, rest].forEach((side, index) => {
        const texts = [index ? "The rest" : group, ...FIGURES.map(([, text]) => text(side))];
        texts.forEach((text, column) => setText(rows[index].children[column], text));
      });
    },
  };
}

/** Hidden while no member has a group. @param {Balancer} balancer @returns {Part<Balancer>} */
export function groupPanel(balancer) {
  const split = editor(/** @type {Field} */ (store.fields.balancer.find(({ name }) => name === "split")), "Split");
  const list = h("ul", { class: "findings" });
  const show = keyedList(
    list,
    (/** @type {Group} */ group) => group.name,
    (group) => groupLine(() => balancer, group),
  );
  const rollout = rolloutPart(() => balancer);
  const head = h(
    "header",
    {},
    h("h2", { class: "grow" }, "Groups"),
    h("div", { class: "method" }, h("span", { class: "muted" }, "Split"), split.element),
  );
  const element = h("section", { class: "card panel groups" }, head, list, rollout.element);
  return {
    element,
    update(fresh) {
      balancer = fresh;
      element.hidden = !fresh.groups && fresh.rollout?.state !== "running";
      split.update({ balancer });
      show(fresh.groups ?? []);
      rollout.element.hidden = !fresh.rollout;
      if (fresh.rollout) rollout.update(fresh.rollout);
    },
  };
}
