// Small parts that several views share.
import { h, keyedList, setText } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { linkTo, rememberSearch } from "./routes.js";
import { store } from "./store.js";

/** @returns {Part<Status>} */
export function badge() {
  const element = h("span");
  return {
    element,
    update(status) {
      if (element.textContent === status.label) return;
      element.className = `badge ${status.tone}`;
      element.replaceChildren(icon(status.icon), status.label);
    },
  };
}

/** Counts to the last answer, not to now, which a stale page knows nothing of. @param {string} since */
export const lasting = (since) => `for ${format.span(store.updated - Date.parse(since))}`;

/** @param {Balancer} balancer @returns {Part<Finding>} */
function findingLine(balancer) {
  const status = badge();
  const where = h("a", { class: "where" });
  const why = h("span", { class: "why" });
  const since = h("time");
  return {
    element: h("li", {}, status.element, h("span", { class: "words" }, where, why), since),
    update(finding) {
      status.update(finding);
      const { member } = finding;
      where.hidden = !member;
      if (member && !where.hash) where.href = linkTo(balancer, member);
      setText(where, member ? format.address(member) : "");
      setText(why, finding.why);
      setText(since, finding.since ? lasting(finding.since) : "");
      since.title = finding.since ? `Since ${format.clock(Date.parse(finding.since))}` : "";
    },
  };
}

/** What is wrong, where, why and since when. @param {Balancer} balancer @returns {Part<Finding[]>} */
export function findingList(balancer) {
  const MOST = 4;
  const list = h("ul");
  const more = h("p", { class: "more" });
  const show = keyedList(
    list,
    (/** @type {Finding} */ finding) => finding.key,
    () => findingLine(balancer),
  );
  const element = h("div", { class: "findings" }, list, more);
  return {
    element,
    update(found) {
      element.hidden = !found.length;
      show(found.slice(0, MOST));
      const unseen = found.length - MOST + (store.balancers.get(balancer.key)?.morefindings ?? 0);
      setText(more, unseen > 0 ? `and ${format.number(unseen)} more` : "");
    },
  };
}

/** What is typed goes into the address, and so outlasts a reload. @param {string} label @param {string} value @param {(words: string[]) => void} onSearch */
export function searchBox(label, value, onSearch) {
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, value, spellcheck: "false" });
  input.addEventListener("input", () => {
    rememberSearch(input.value);
    onSearch(wordsOf(input.value));
  });
  return h("div", { class: "search" }, icon("search"), input);
}

/** @param {string} text */
export const wordsOf = (text) => text.toLowerCase().split(/\s+/).filter(Boolean);

/** @param {string} text @param {string[]} words */
export const hasWords = (text, words) => words.every((word) => text.toLowerCase().includes(word));

/**
 * Buttons of which one is pressed, each with a count.
 * @param {string} label @param {string[]} names @param {(name: string) => void} onChoose
 * @returns {Part<(name: string) => number>}
 */
export function filterButtons(label, names, onChoose) {
  const counts = names.map(() => h("span", { class: "count" }));
  const buttons = names.map((name, index) =>
    h("button", { "aria-pressed": String(!index), click: () => choose(index) }, name, " ", counts[index]),
  );
  /** @param {number} chosen */
  function choose(chosen) {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", String(index === chosen)));
    onChoose(names[chosen]);
  }
  return {
    element: h("div", { class: "filters", role: "group", "aria-label": label }, ...buttons),
    update: (countOf) => names.forEach((name, index) => setText(counts[index], format.number(countOf(name)))),
  };
}

/** An optional reason for edits, which their events will have. */
export function reasonBox() {
  return h("input", {
    type: "text",
    class: "reason",
    placeholder: "Reason (optional)",
    "aria-label": "Reason",
    maxlength: 150,
  });
}

/** @param {string} label @returns {Part<string>} */
export function figure(label) {
  const value = h("dd");
  return { element: h("div", {}, h("dt", {}, label), value), update: (text) => setText(value, text) };
}
