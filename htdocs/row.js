// One member in the table.
import { act } from "./actions.js";
import { COLUMNS } from "./columns.js";
import { h, setText } from "./dom.js";
import * as format from "./format.js";
import { isOff, memberStatus } from "./health.js";
import { icon } from "./icons.js";
import { openSettings } from "./settings.js";
import { store } from "./store.js";

/** @typedef {import("./columns.js").Row} Row */
/** @typedef {import("./actions.js").Verb} Verb */

/** @param {Member} member @returns {Verb[]} */
function verbsFor(member) {
  if (isOff(member)) return ["Enable", "Remove"];
  return [member.settings.draining ? "Enable" : "Drain", "Disable"];
}

/**
 * @param {Row} row @param {Set<string>} selected The ids of the ticked members. @param {() => void} onSelect
 * @returns {Part<Row>}
 */
export function memberRow(row, selected, onSelect) {
  const { id, url } = row.member;
  const name = format.address(url);
  const cells = COLUMNS.map((column) => column.cell(row));
  const tick = h("input", { type: "checkbox", "aria-label": `Select ${name}` });
  tick.addEventListener("change", () => {
    if (tick.checked) selected.add(id);
    else selected.delete(id);
    onSelect();
  });

  // While the pointer or the keyboard waits on the buttons, only the user's own edits change them.
  let seen = row.member;
  let hovering = false;
  let acting = 0;
  /** @param {MouseEvent} event @param {number} index */
  async function press(event, index) {
    if (event.detail >= 2) return;
    acting++;
    await act(verbsFor(seen)[index], row.balancer, [seen]);
    acting--;
  }

  // Each button changes its verb instead of giving way to another, so that it keeps the focus.
  // The second half of a double click would meet the new verb, and undo the first.
  const buttons = [0, 1].map((index) => h("button", { click: (event) => press(event, index) }));
  const open = () => openSettings(row.balancer, row.member);
  const more = h("button", { "aria-label": `Settings of ${name}`, title: "Settings", click: open }, icon("settings"));
  const editable = !store.fields.readonly;
  const element = h(
    "tr",
    {},
    editable && h("td", { class: "select" }, tick),
    ...COLUMNS.map((column, index) =>
      h(
        index ? "td" : "th",
        { class: column.name, scope: !index && "row", "data-title": column.title },
        cells[index].element,
      ),
    ),
    editable &&
      h(
        "td",
        { class: "actions" },
        h("div", { mouseenter: () => (hovering = true), mouseleave: () => (hovering = false) }, ...buttons, more),
      ),
  );

  return {
    element,
    update(fresh) {
      row = fresh;
      const { member } = row;
      element.dataset.tone = memberStatus(member).tone;
      tick.checked = selected.has(id);
      element.classList.toggle("selected", tick.checked);
      for (const cell of cells) cell.update(row);

      const aiming = hovering || buttons.some((button) => button.matches(":focus-visible"));
      if (acting || !aiming) seen = member;
      const verbs = verbsFor(seen);
      buttons.forEach((button, index) => {
        setText(button, verbs[index]);
        button.setAttribute("aria-label", `${verbs[index]} ${name}`);
      });
    },
  };
}
