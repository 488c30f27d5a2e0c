// The last failed and the slowest requests, with their attempts. They are read only while they are in sight.
import { messageOf, request } from "./api.js";
import { h, setText } from "./dom.js";
import * as format from "./format.js";
import { store } from "./store.js";

/** @param {KeptRequest["attempts"][number]} attempt */
function attemptLine({ member, status, failure, connect, time }) {
  const result = [status, failure].filter(Boolean).join(", ");
  const connecting = connect ? `, connect ${format.latency(connect)}` : "";
  return h("li", {}, `${format.address(member)}: ${result} after ${format.latency(time)}${connecting}`);
}

/** @param {KeptRequest} kept */
function requestLine({ when, method, path, status, reason, waited, queued, attempts, attemptcount }) {
  const lines = attempts.map(attemptLine);
  if (attemptcount > lines.length) lines.splice(-1, 0, h("li", {}, `(${attemptcount - lines.length} more)`));
  const inQueue = queued ? `, ${format.latency(queued)} of it in the queue` : "";
  return h(
    "li",
    {},
    h("time", { datetime: when }, format.clock(Date.parse(when))),
    h(
      "div",
      { class: "words" },
      h("b", {}, `${method} ${path}`),
      h("span", {}, `${status} after ${format.latency(waited)}${inQueue}`),
      h("span", { class: "why" }, reason),
      h("ol", {}, ...lines),
    ),
  );
}

/** @param {string} title @param {KeptRequest[]} requests */
function section(title, requests) {
  const list = h("ul", { class: "findings" }, ...requests.map(requestLine));
  return h("section", {}, h("h3", {}, title), requests.length ? list : h("p", { class: "empty" }, "None."));
}

/** Hidden from those who cannot edit. @param {Balancer} balancer @returns {Part<Balancer>} */
export function requestPanel({ name, vhost }) {
  const lists = h("div");
  const refusal = h("p", { class: "refusal", role: "alert" });

  async function read() {
    try {
      const { failed, slowest } = await request(`balancers/${encodeURIComponent(name)}/requests`, { vhost });
      lists.replaceChildren(section("Failed or retried", failed), section("The slowest of five minutes", slowest));
      setText(refusal, "");
    } catch (error) {
      setText(refusal, messageOf(error));
    }
  }
  const element = h(
    "details",
    { class: "card panel requests", toggle: () => element.open && read() },
    h("summary", {}, "Failed and slow requests"),
    h("p", {}, h("button", { click: read }, "Refresh")),
    refusal,
    lists,
  );
  return {
    element,
    update({ settings }) {
      element.hidden = store.fields.readonly || !settings.keeprequests;
    },
  };
}
