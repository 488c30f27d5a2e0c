// The landing view: every balancer, trouble first.
import { h, keyedList, setText } from "./dom.js";
import { eventList } from "./events.js";
import { fleetPanel } from "./fleet.js";
import * as format from "./format.js";
import { findings, isTrouble, isUsable, memberStatus, rank, verdict } from "./health.js";
import { icon } from "./icons.js";
import { latest, recentRate } from "./measure.js";
import { linkTo, titleOf } from "./routes.js";
import { sparkline } from "./sparkline.js";
import { store } from "./store.js";
import { badge, figure, findingList, hasWords, searchBox, wordsOf } from "./widgets.js";

/** @typedef {{balancer: Balancer, found: Finding[], status: Status}} Report */

const SEARCH_FROM = 7;

/** How many members are in each state, as a bar and as "3 up · 1 down". @returns {Part<Member[]>} */
function census() {
  const strip = h("span", { class: "strip", "aria-hidden": "true" });
  const words = h("span");
  return {
    element: h("p", { class: "census" }, strip, words),
    update(members) {
      /** @type {Map<string, {tone: Tone, count: number}>} */
      const states = new Map();
      for (const { label, tone } of members.map(memberStatus).sort((a, b) => rank(b) - rank(a))) {
        states.set(label, { tone, count: (states.get(label)?.count ?? 0) + 1 });
      }
      const text = [...states]
        .map(([label, { count }]) => `${format.number(count)} ${label.toLowerCase()}`)
        .join(" · ");
      if (text === words.textContent) return;
      setText(words, text);
      strip.replaceChildren();
      for (const { tone, count } of states.values()) strip.appendChild(h("i", { class: tone })).style.flex = `${count}`;
    },
  };
}

/** @param {Report} first @returns {Part<Report>} */
function card(first) {
  const status = badge();
  const about = h("p", { class: "muted" });
  const figures = ["Requests/s", "Failed/s", "p95, 10 s", "Usable"].map(figure);
  const spark = sparkline();
  const trouble = findingList(first.balancer);
  const members = census();
  const link = h("a", { href: linkTo(first.balancer) }, first.balancer.name);
  const element = h(
    "article",
    { class: "card balancer" },
    h("header", {}, h("div", {}, h("h2", {}, link), about), status.element),
    h("dl", { class: "figures" }, ...figures.map((each) => each.element)),
    spark.element,
    trouble.element,
    members.element,
  );
  return {
    element,
    update({ balancer, found, status: now }) {
      const { history } = balancer;
      element.dataset.tone = now.tone;
      status.update(now);
      setText(about, [balancer.settings.lbmethod, format.vhost(balancer.vhost)].filter(Boolean).join(" · "));
      [
        format.number(recentRate(history, "requests")),
        format.number(recentRate(history, "failed")),
        format.latency(latest(history, "p95")),
        `${format.number(balancer.members.filter(isUsable).length)}/${format.number(balancer.members.length)}`,
      ].forEach((text, index) => figures[index].update(text));
      spark.update(history);
      trouble.update(found);
      members.update(balancer.members);
    },
  };
}

/** Worst first; otherwise by name, so that cards keep their places. @returns {Report[]} */
export function reports() {
  return [...store.balancers.values()]
    .map((balancer) => ({ balancer, found: findings(balancer), status: verdict(balancer) }))
    .sort((a, b) => rank(a.status) - rank(b.status) || a.balancer.name.localeCompare(b.balancer.name));
}

/** @param {Report[]} all @returns {Status} */
function headline(all) {
  const troubled = all.filter((report) => isTrouble(report.status));
  if (store.stale) return { label: "Present state unknown", tone: "idle", icon: "off" };
  if (!all.length) return { label: "No balancers here", tone: "idle", icon: "off" };
  if (!troubled.length) return { label: "All balancers are healthy", tone: "good", icon: "up" };
  const [{ balancer, status }] = troubled;
  const label =
    troubled.length === 1
      ? `${titleOf(balancer)} is ${status.label.toLowerCase()}`
      : `${troubled.length} balancers need attention`;
  return { ...status, label };
}

/** @param {string} query @returns {View} */
export function overview(query) {
  let words = wordsOf(query);
  const emblem = h("span");
  const heading = h("h1", { tabindex: -1 });
  const totals = h("p", { class: "muted" });
  const search = searchBox("Search balancers", query, (typed) => {
    words = typed;
    update();
  });
  const grid = h("div", { class: "balancers" });
  const show = keyedList(grid, (/** @type {Report} */ report) => report.balancer.key, card);
  const fleet = fleetPanel();
  const events = eventList({ most: 8 });

  function update() {
    const all = reports();
    const status = headline(all);
    if (heading.textContent !== status.label) emblem.replaceChildren(icon(status.icon));
    emblem.className = `emblem ${status.tone}`;
    setText(heading, status.label);
    const members = all.reduce((sum, { balancer }) => sum + balancer.members.length, 0);
    const rate = all.reduce((sum, { balancer }) => sum + recentRate(balancer.history, "requests"), 0);
    setText(
      totals,
      all.length
        ? `${format.plural(all.length, "balancer")} · ${format.plural(members, "member")} · ${format.number(rate)} requests/s`
        : "A manager sees the balancers of its own virtual host, or all with BallastManager scope=all.",
    );
    search.hidden = all.length < SEARCH_FROM && !words.length;
    show(all.filter(({ balancer }) => hasWords(balancer.key, words)));
    fleet.update();
    events.update();
  }

  const top = h("header", { class: "page-head" }, emblem, h("div", { class: "grow" }, heading, totals), search);
  return { title: "Balancers", element: h("div", { class: "view" }, top, grid, fleet.element, events.element), update };
}
