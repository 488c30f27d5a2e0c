// One balancer: what is wrong, its charts, its members and its events.
import { restart } from "./actions.js";
import { charts } from "./charts.js";
import { discoveryPanel } from "./discovery.js";
import { h, setText } from "./dom.js";
import { editor } from "./editor.js";
import { eventList } from "./events.js";
import { fleetPanel } from "./fleet.js";
import * as format from "./format.js";
import { openAddMembers } from "./forms.js";
import { groupPanel } from "./groups.js";
import { findings, isTrouble, isUsable, verdict } from "./health.js";
import { icon } from "./icons.js";
import { memberTable } from "./members.js";
import { removedPanel } from "./removed.js";
import { requestPanel } from "./requests.js";
import { titleOf } from "./routes.js";
import { openSettings } from "./settings.js";
import { store } from "./store.js";
import { badge } from "./widgets.js";

/** @param {Finding[]} found Worst first. */
function inBrief([first, ...others]) {
  if (!first) return "";
  const where = first.member ? `${format.address(first.member)}, ${first.label.toLowerCase()}: ` : "";
  return where + first.why + (others.length ? ` (and ${format.number(others.length)} more)` : "");
}

/** @param {Balancer} balancer @param {string} search @returns {View} */
export function balancerView(balancer, search) {
  const status = badge();
  const about = h("p", { class: "muted" });
  const field = /** @type {Field} */ (store.fields.balancer.find((each) => each.name === "lbmethod"));
  const method = editor(field, "Method");
  const overrides = h("span", { class: "count" });
  // One line that is always there: a list that came and went would move the table's buttons.
  const worst = h("p", { class: "worst" });
  const history = charts();
  const members = memberTable(balancer, search);
  const fleet = fleetPanel();
  /** @type {Part<Balancer>[]} */
  const panels = [
    groupPanel(balancer),
    members,
    removedPanel(balancer),
    discoveryPanel(),
    { ...fleet, update: () => fleet.update() },
    requestPanel(balancer),
  ];
  const events = eventList({ most: 10, key: balancer.key });
  const restarter = h("button", { click: () => restart(balancer) }, icon("revert"), "Restart");

  const tools = h(
    "div",
    { class: "tools" },
    h("div", { class: "method" }, h("span", { class: "muted" }, "Method"), method.element),
    h("button", { click: () => openSettings(balancer) }, icon("settings"), "Settings", overrides),
    restarter,
    !store.fields.readonly &&
      h("button", { class: "primary", click: () => openAddMembers(balancer) }, icon("plus"), "Add members"),
  );
  const title = h("div", { class: "title" }, h("h1", { tabindex: -1 }, titleOf(balancer)), status.element, worst);
  const head = h("header", { class: "page-head" }, h("div", { class: "grow" }, title, about), tools);

  return {
    title: titleOf(balancer),
    element: h("div", { class: "view" }, head, history.element, ...panels.map((each) => each.element), events.element),
    update() {
      balancer = store.balancers.get(balancer.key) ?? balancer;
      const found = findings(balancer);
      const usable = format.number(balancer.members.filter(isUsable).length);
      const census = `${usable} of ${format.plural(balancer.members.length, "member")} usable`;
      const overridden = Object.keys(balancer.overrides).length;
      status.update(verdict(balancer));
      const restarting = balancer.spawn?.restarting && "restarting its processes";
      setText(
        about,
        [`balancer://${balancer.name}`, format.vhost(balancer.vhost), census, restarting].filter(Boolean).join(" · "),
      );
      setText(overrides, overridden ? format.plural(overridden, "override") : "");
      method.update({ balancer });
      restarter.hidden = !balancer.spawn || store.fields.readonly;
      setText(worst, inBrief(found.filter(isTrouble)));
      worst.title = worst.textContent;
      history.update(balancer.history);
      for (const panel of panels) panel.update(balancer);
      events.update();
    },
    destroy: history.destroy,
  };
}
