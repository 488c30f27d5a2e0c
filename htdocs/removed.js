// Members that the configuration or discovery still has, but that were removed in the manager.
import { restore } from "./actions.js";
import { h, keyedList, setText } from "./dom.js";
import * as format from "./format.js";
import { store } from "./store.js";

/** Hidden while there are none. @param {Balancer} balancer @returns {Part<Balancer>} */
export function removedPanel(balancer) {
  /** @param {RemovedMember} member @returns {Part<RemovedMember>} */
  function line(member) {
    const name = format.address(member.url);
    const why = h("span", { class: "why" });
    const button = h("button", { "aria-label": `Restore ${name}`, click: () => restore(balancer, member) }, "Restore");
    return {
      element: h("li", {}, h("span", { class: "words" }, h("b", {}, name), why), !store.fields.readonly && button),
      update({ route, local }) {
        setText(why, [route && `route ${route}`, local && "on this server alone"].filter(Boolean).join(" · "));
      },
    };
  }

  const list = h("ul", { class: "findings" });
  const show = keyedList(list, (/** @type {RemovedMember} */ member) => member.id, line);
  const element = h("section", { class: "card panel removed" }, h("header", {}, h("h2", {}, "Removed members")), list);
  return {
    element,
    update({ removed }) {
      element.hidden = !removed;
      show(removed ?? []);
    },
  };
}
