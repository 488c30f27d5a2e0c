// The servers of the fleet, and which of them are behind.
import { messageOf, request } from "./api.js";
import { h, keyedList, setText } from "./dom.js";
import * as format from "./format.js";
import { store } from "./store.js";
import { badge } from "./widgets.js";

const EVERY = 2000;

/** Up to this many servers are all listed; of more, only those that need attention. */
const MOST_SHOWN = 12;

/** @type {Record<FleetServer["state"], Status>} */
const STATUSES = {
  current: { label: "Current", tone: "good", icon: "up" },
  behind: { label: "Behind", tone: "warn", icon: "slow" },
  silent: { label: "Silent", tone: "bad", icon: "down" },
};

/** @type {Fleet | undefined} */
let fleet;
let nextRead = 0;

/** Apart from the page's own polling, which must not wait for etcd. */
async function readIfDue() {
  if (performance.now() < nextRead) return;
  nextRead = Infinity;
  const name = fleet?.name ?? "";
  fleet = await request("fleet").catch((error) => ({ name, server: "", error: messageOf(error), servers: [] }));
  nextRead = performance.now() + EVERY;
}

/** @param {FleetServer} server */
const needsAttention = ({ state, problems, localedits }) =>
  state !== "current" || problems.length > 0 || localedits > 0;

/** @returns {Part<FleetServer>} */
function serverLine() {
  const status = badge();
  const title = h("b");
  const why = h("span", { class: "why" });
  return {
    element: h("li", {}, status.element, h("span", { class: "words" }, title, why)),
    update({ name, state, localedits, members, problems }) {
      const busy = members.reduce((sum, member) => sum + member.busy, 0);
      const notes = [
        name === fleet?.server && "this server",
        localedits && format.plural(localedits, "local edit"),
        busy && `${format.number(busy)} in flight on members that are out`,
        ...problems.slice(0, 3).map(({ balancer, detail }) => `${balancer}: ${detail}`),
      ];
      status.update(STATUSES[state]);
      setText(title, name);
      setText(why, notes.filter(Boolean).join(" · "));
    },
  };
}

/** @param {Fleet} known */
function summary({ error, servers }) {
  if (error) return `etcd cannot be used, so edits are refused: ${error}`;
  const current = servers.filter(({ state }) => state === "current").length;
  return `${format.number(current)} of ${format.plural(servers.length, "server")} current`;
}

/** Hidden without BallastFleet. @returns {Part} */
export function fleetPanel() {
  const heading = h("h2", { class: "grow" });
  const words = h("span");
  const list = h("ul", { class: "findings" });
  const show = keyedList(list, (/** @type {FleetServer} */ server) => server.name, serverLine);
  const element = h("section", { class: "card panel fleet" }, h("header", {}, heading, words), list);
  return {
    element,
    update() {
      element.hidden = !store.fields.fleet || !fleet;
      if (store.fields.fleet) readIfDue();
      if (!fleet) return;
      const { servers } = fleet;
      setText(heading, `Fleet ${fleet.name}`);
      setText(words, summary(fleet));
      words.className = fleet.error ? "refusal" : "muted";
      show(servers.length > MOST_SHOWN ? servers.filter(needsAttention) : servers);
    },
  };
}
