// The member table. Search, sort and filter work on the data, and only one page of rows is ever in the document.
import { act } from "./actions.js";
import { COLUMNS } from "./columns.js";
import { h, isInUse, keyedList, setText } from "./dom.js";
import * as format from "./format.js";
import { openSetMany } from "./forms.js";
import { has, isOff, isTrouble, isUsable, memberStatus } from "./health.js";
import { memberRow } from "./row.js";
import { store } from "./store.js";
import { filterButtons, hasWords, reasonBox, searchBox, wordsOf } from "./widgets.js";

/** @typedef {import("./columns.js").Column} Column */
/** @typedef {{column: Column, descending: boolean} | null} Order */

const PAGE = 50;
const collator = new Intl.Collator("en", { numeric: true });

/** @type {Record<string, (member: Member) => boolean>} */
const FILTERS = {
  All: () => true,
  Usable: isUsable,
  Failing: (member) => isTrouble(memberStatus(member)) || has(member, "errors"),
  "Taken out": (member) => isOff(member) || Boolean(member.settings.draining),
  Edited: (member) => member.source === "api" || Object.keys(member.overrides).length > 0,
};

/** A whole URL means that member alone, though others may begin with it. @param {Member[]} members @param {string[]} words */
function search(members, words) {
  if (!words.length) return members;
  const exact = members.filter((member) => member.url.toLowerCase() === words.join(" "));
  if (exact.length) return exact;
  return members.filter((member) =>
    hasWords(
      `${member.url} ${member.name ?? ""} ${member.settings.route} ${member.settings.group} ${memberStatus(member).label} ${member.reason}`,
      words,
    ),
  );
}

/** @param {Member[]} members @param {Order} order */
function sorted(members, order) {
  if (!order) return members;
  const sign = order.descending ? -1 : 1;
  return members
    .map((member) => ({ member, key: order.column.key(member) }))
    .sort((a, b) => sign * (typeof a.key === "number" ? a.key - Number(b.key) : collator.compare(a.key, String(b.key))))
    .map(({ member }) => member);
}

/** A heading sorts one way, then the other, then returns to the configured order. @param {(order: Order) => void} onSort */
function headings(onSort) {
  /** @type {Order} */
  let order = null;
  const cells = COLUMNS.map((column) => {
    const button = h("button", { title: column.hint, click: () => sortBy(column) }, column.title);
    return h("th", { class: column.name, scope: "col" }, button);
  });
  /** @param {Column} column */
  function sortBy(column) {
    const first = Boolean(column.numeric);
    if (order?.column !== column) order = { column, descending: first };
    else order = order.descending === first ? { column, descending: !first } : null;
    for (const cell of cells) cell.removeAttribute("aria-sort");
    if (order) cells[COLUMNS.indexOf(column)].setAttribute("aria-sort", order.descending ? "descending" : "ascending");
    onSort(order);
  }
  return cells;
}

/** @param {() => [Balancer, Member[]]} chosen @param {() => void} clear @returns {Part<number>} */
function bulkBar(chosen, clear) {
  const count = h("b", { class: "grow", role: "status" });
  const verbs = /** @type {const} */ (["Drain", "Enable", "Disable", "Remove"]);
  const reason = reasonBox();
  const element = h(
    "div",
    { class: "bulk", role: "group", "aria-label": "Selected members" },
    count,
    reason,
    ...verbs.map((verb) =>
      h(
        "button",
        { class: verb === "Remove" && "risky", click: () => act(verb, ...chosen(), { reason: reason.value }) },
        verb,
      ),
    ),
    h("button", { click: () => openSetMany(...chosen(), reason.value) }, "Change a setting"),
    h("button", { class: "quiet", click: clear }, "Clear"),
  );
  return {
    element,
    update(selected) {
      element.hidden = !selected;
      if (!selected) reason.value = "";
      setText(count, `${format.plural(selected, "member")} selected`);
    },
  };
}

/** @param {(step: number) => void} onTurn @returns {Part<{page: number, total: number}>} */
function pager(onTurn) {
  const range = h("span", { class: "muted grow" });
  const previous = h("button", { click: () => onTurn(-1) }, "Previous");
  const next = h("button", { click: () => onTurn(1) }, "Next");
  const element = h("nav", { class: "pager", "aria-label": "Pages of members" }, range, previous, next);
  return {
    element,
    update({ page, total }) {
      const last = Math.min(total, (page + 1) * PAGE);
      element.hidden = total <= PAGE;
      setText(range, `${format.number(page * PAGE + 1)}–${format.number(last)} of ${format.plural(total, "member")}`);
      previous.setAttribute("aria-disabled", String(!page));
      next.setAttribute("aria-disabled", String(last === total));
    },
  };
}

/** @param {Balancer} balancer @param {string} query @returns {Part<Balancer>} */
export function memberTable(balancer, query) {
  const view = { words: wordsOf(query), filter: "All", order: /** @type {Order} */ (null), page: 0 };
  /** @type {Set<string>} */
  const selected = new Set();
  /** @type {Member[]} */
  let matching = [];
  /** @type {Member[]} */
  let shown = [];

  /** @param {Partial<typeof view>} change */
  function look(change) {
    // An action must never reach a member that a search has hidden since it was ticked.
    if (change.words || change.filter) selected.clear();
    Object.assign(view, { page: 0 }, change);
    render(false);
  }

  /** @param {Member[]} members */
  function select(members) {
    selected.clear();
    for (const member of members) selected.add(member.id);
    render(true);
  }

  const filters = filterButtons("Show members", Object.keys(FILTERS), (filter) => look({ filter }));
  const all = h("input", { type: "checkbox", change: () => select(all.checked ? matching : []) });
  const chosen = () => balancer.members.filter((member) => selected.has(member.id));
  const bulk = bulkBar(
    () => [balancer, chosen()],
    () => {
      select([]);
      all.focus();
    },
  );
  const pages = pager((step) => look({ page: Math.max(0, view.page + step) }));
  const empty = h("p", { class: "empty" });
  const body = h("tbody");
  const show = keyedList(
    body,
    (/** @type {import("./columns.js").Row} */ row) => row.member.id,
    (row) => memberRow(row, selected, () => render(true)),
  );

  /** The rows in their present places, less those that are gone, and then any new. @param {Member[]} wanted */
  function held(wanted) {
    const fresh = new Map(balancer.members.map((member) => [member.id, member]));
    const kept = shown.flatMap((member) => fresh.get(member.id) ?? []);
    return [...new Set([...kept, ...wanted])].slice(0, PAGE);
  }

  /** @param {boolean} gently Whether to keep rows in place while they are in use. */
  function render(gently) {
    const found = search(balancer.members, view.words);
    const reachable = [...matching, ...shown];
    const matched = new Set(matching.map(({ id }) => id));
    matching = sorted(found.filter(FILTERS[view.filter]), view.order);
    view.page = Math.min(view.page, Math.max(0, Math.ceil(matching.length / PAGE) - 1));
    const wanted = matching.slice(view.page * PAGE, (view.page + 1) * PAGE);
    shown = gently && isInUse(body) ? held(wanted) : wanted;
    // Nor may an action reach one that has left the filter by itself, or whose kept row has gone since.
    const still = new Set([...matching, ...shown.filter(({ id }) => !matched.has(id))].map(({ id }) => id));
    for (const { id } of reachable) if (!still.has(id)) selected.delete(id);
    const topShare = Math.max(...shown.flatMap((member) => [member.share, member.actualShare ?? 0])) * 1.1 || 1;
    const routes = balancer.members.map(({ settings }) => !settings.standby && settings.route);
    const sharesRoute = (/** @type {Member} */ { settings: { route } }) =>
      Boolean(route) && routes.indexOf(route) !== routes.lastIndexOf(route);
    show(shown.map((member) => ({ balancer, member, topShare, sharesRoute: sharesRoute(member) })));

    const ticked = chosen().length;
    all.checked = matching.length > 0 && matching.every((member) => selected.has(member.id));
    all.indeterminate = ticked > 0 && !all.checked;
    all.setAttribute("aria-label", `Select all ${format.plural(matching.length, "member")}`);
    bulk.update(ticked);
    filters.update((name) => found.filter(FILTERS[name]).length);
    pages.update({ page: view.page, total: matching.length });
    const onDemand = balancer.spawn && !balancer.spawn.failure;
    const none = onDemand ? "No process is running. The next request starts one." : "There are no members.";
    setText(empty, shown.length ? "" : balancer.members.length ? "No member matches." : none);
  }

  const editable = !store.fields.readonly;
  const head = h(
    "tr",
    {},
    editable && h("td", { class: "select" }, all),
    ...headings((order) => look({ order })),
    editable && h("th", { class: "actions", scope: "col" }, h("span", { class: "unseen" }, "Actions")),
  );
  const box = searchBox("Search members", query, (words) => look({ words }));
  return {
    element: h(
      "section",
      { class: "card panel members" },
      h("header", {}, h("h2", { class: "grow" }, "Members"), filters.element, box),
      h("table", { "aria-label": "Members" }, h("thead", {}, head), body),
      empty,
      pages.element,
      editable && bulk.element,
    ),
    update(fresh) {
      balancer = fresh;
      render(true);
    },
  };
}
