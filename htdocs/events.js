// Who changed what, and what the balancer did on its own.
import { h, keyedList, setText } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { keyOf } from "./measure.js";
import { linkTo, titleOf } from "./routes.js";
import { store } from "./store.js";
import { filterButtons, hasWords, searchBox, wordsOf } from "./widgets.js";

/** @type {Record<string, Status>} */
const STATES = {
  up: { label: "came back up", tone: "good", icon: "up" },
  warming: { label: "is warming up", tone: "info", icon: "warming" },
  ejected: { label: "was ejected", tone: "warn", icon: "warning" },
  down: { label: "went down", tone: "bad", icon: "down" },
};

/** @type {Record<string, Record<string, string>>} */
const FLAGS = {
  draining: { On: "was drained", Off: "no longer drains" },
  disabled: { On: "was disabled", Off: "was enabled" },
};

/** @param {BalancerEvent} event */
const isAutomatic = (event) => event.automatic;

/** @param {BalancerEvent} event */
const authorOf = (event) => (event.automatic ? "automatic" : event.who);

/** @type {Record<string, (event: BalancerEvent) => boolean>} */
const FILTERS = { All: () => true, Edits: (event) => !isAutomatic(event), Automatic: isAutomatic };

/** @param {BalancerEvent} event @returns {Status} */
function describe(event) {
  if (event.what === "state" && STATES[event.new]) return STATES[event.new];
  if (event.what === "added") return { label: "was added", tone: "idle", icon: "plus" };
  if (event.what === "removed") return { label: "was removed", tone: "idle", icon: "close" };
  if (event.what === "closed") return { label: "had its open requests closed", tone: "idle", icon: "close" };
  if (event.what === "restart") return { label: "restart of its processes", tone: "idle", icon: "revert" };
  if (FLAGS[event.what]?.[event.new]) return { label: FLAGS[event.what][event.new], tone: "idle", icon: "settings" };
  if (event.new === "failing") return { label: `${event.what} is failing`, tone: "warn", icon: "warning" };
  const change = event.old || event.new ? ` ${event.old || "none"} → ${event.new || "none"}` : "";
  return { label: event.what + change, tone: "idle", icon: "settings" };
}

/** @param {BalancerEvent} event @param {boolean} named Whether to name the balancer. @returns {Part<BalancerEvent>} */
function line(event, named) {
  const { label, tone, icon: shape } = describe(event);
  const balancer = { name: event.balancer, vhost: event.vhost };
  const byPerson = !isAutomatic(event) && event.who !== "configuration";
  const element = h(
    "li",
    {},
    h("time", { datetime: event.when }, format.clock(Date.parse(event.when))),
    h("span", { class: `mark ${tone}` }, icon(shape)),
    h(
      "span",
      { class: "words" },
      named && h("a", { class: "tag", href: linkTo(balancer) }, titleOf(balancer)),
      event.member && h("b", {}, format.address(event.member)),
      h("span", {}, label),
      h("span", { class: "why" }, event.why),
    ),
    h("span", { class: "who" }, byPerson && icon("person"), authorOf(event)),
  );
  return { element, update() {} };
}

/** @param {boolean} named @param {string} whenEmpty @param {number} [most] That it is given. */
function lines(named, whenEmpty, most = Infinity) {
  const list = h("ol", { class: "events" });
  const empty = h("p", { class: "empty" });
  const show = keyedList(
    list,
    (/** @type {BalancerEvent} */ event) => `${event.id} ${event.when}`,
    (event) => line(event, named),
  );
  return {
    element: h("div", {}, list, empty),
    /** @param {BalancerEvent[]} events Oldest first. */
    update(events) {
      show([...events].reverse());
      const { edits, automatic } = store.gone;
      const gone =
        edits || automatic ? `Older ${edits ? "" : "automatic "}events are gone; the error log has them.` : "";
      setText(empty, events.length >= most ? "" : gone || (events.length ? "" : whenEmpty));
    },
  };
}

/** The newest events, of one balancer if `key` is given. @param {{most: number, key?: string}} options @returns {Part} */
export function eventList({ most, key }) {
  const list = lines(!key, "Nothing has happened yet.", most);
  const head = h("header", {}, h("h2", { class: "grow" }, "Recent events"), h("a", { href: "#events" }, "All events"));
  return {
    element: h("section", { class: "card panel" }, head, list.element),
    update: () =>
      list.update(store.events.filter((event) => !key || keyOf(event.vhost, event.balancer) === key).slice(-most)),
  };
}

/** @param {string} query @returns {View} */
export function eventsView(query) {
  let words = wordsOf(query);
  let filter = "All";
  const list = lines(true, "No events to show.");
  const search = searchBox("Search events", query, (typed) => {
    words = typed;
    update();
  });
  const filters = filterButtons("Kind of event", Object.keys(FILTERS), (name) => {
    filter = name;
    update();
  });

  function update() {
    const found = store.events.filter((event) =>
      hasWords(
        [
          event.who,
          authorOf(event),
          event.balancer,
          event.vhost,
          event.member,
          event.what,
          describe(event).label,
          event.why,
        ].join(" "),
        words,
      ),
    );
    filters.update((name) => found.filter(FILTERS[name]).length);
    list.update(found.filter(FILTERS[filter]));
  }

  const about = h("p", { class: "muted" }, "Who changed what, and what the balancers did on their own.");
  const element = h(
    "div",
    { class: "view" },
    h("header", { class: "page-head" }, h("div", {}, h("h1", { tabindex: -1 }, "Events"), about)),
    h("section", { class: "card panel" }, h("header", {}, search, filters.element), list.element),
  );
  return { title: "Events", element, update };
}
