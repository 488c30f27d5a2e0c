// Dialogs that add members, and that set one field on many.
import { apply, changeOf, nameOf } from "./actions.js";
import { messageOf, Problem } from "./api.js";
import { notice, openDialog } from "./dialogs.js";
import { h, setText, uniqueId } from "./dom.js";
import { controlFor, isEditable, setValue, valueOf } from "./editor.js";
import * as format from "./format.js";
import { readMembers } from "./lines.js";
import { titleOf } from "./routes.js";
import { helpFor, offered } from "./settings.js";
import { store } from "./store.js";

/**
 * The dialog stays open, with what was typed, until `send` resolves to the text of a notice.
 * @param {string} title @param {string} verb @param {Node[]} content @param {() => Promise<string | false>} send
 */
export function openForm(title, verb, content, send) {
  let sending = false;
  const refusal = h("p", { class: "refusal", role: "alert" });
  const cancel = h("button", { type: "button", click: () => dialog.close() }, "Cancel");
  const footer = h("footer", {}, cancel, h("button", { class: "primary" }, verb));
  const dialog = openDialog("modal", title, h("form", { submit }, ...content, refusal, footer));

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    if (sending) return;
    sending = true;
    setText(refusal, "");
    const done = await send().catch((error) => {
      setText(refusal, messageOf(error));
      refusal.scrollIntoView({ block: "nearest" });
      if (!dialog.open) notice(messageOf(error), true);
    });
    sending = false;
    if (!done) return;
    dialog.close();
    notice(done);
  }
}

/** @param {Balancer} balancer */
export function openAddMembers(balancer) {
  const id = uniqueId();
  const lines = h("textarea", {
    rows: 4,
    required: true,
    autofocus: true,
    autocapitalize: "off",
    spellcheck: "false",
    placeholder: "http://app4.example:8080 route=d loadfactor=2",
    "aria-describedby": id,
    input: () => lines.classList.toggle("dirty", Boolean(lines.value.trim())),
  });
  const disabled = h("input", { type: "checkbox" });
  const content = [
    h("label", { class: "stacked" }, "Members", lines),
    h("p", { id, class: "help" }, "One to a line: a URL, then any settings as key=value."),
    h("label", { class: "check" }, disabled, "Start disabled"),
  ];
  openForm(`Add members to ${titleOf(balancer)}`, "Add", content, async () => {
    const read = readMembers(lines.value);
    const changes = read.map(({ change }) => change);
    if (!changes.length) throw new Error("Give the URL of at least one member.");
    if (disabled.checked) for (const change of changes) change.settings = { ...change.settings, disabled: true };
    const added = await apply(balancer, changes).catch((error) => {
      const line = error instanceof Problem && read[error.change - 1]?.line;
      throw line ? new Error(`Line ${line}: ${error.message}`) : error;
    });
    return added && `Added ${format.plural(changes.length, "member")}`;
  });
}

/** @param {Balancer} balancer @param {Member[]} members @param {string} reason */
export function openSetMany(balancer, members, reason) {
  const fields = offered(store.fields.member).filter(isEditable);
  const options = fields.map(({ name }) => h("option", { selected: name === "loadfactor" }, name));
  const choice = h("select", { autofocus: true, change: choose }, ...options);
  const place = h("label", { class: "stacked" });
  const help = h("p", { class: "help" });
  const revert = h("input", { type: "checkbox", change: () => (control.disabled = revert.checked) });
  /** @type {HTMLInputElement | HTMLSelectElement} */
  let control;

  function choose() {
    const field = fields[choice.selectedIndex];
    control = controlFor(field);
    control.disabled = revert.checked;
    setValue(control, format.setting(field, members[0].settings[field.name]));
    place.replaceChildren("Value", control);
    help.replaceChildren(...helpFor(field));
  }
  choose();

  const content = [
    h("label", { class: "stacked" }, "Setting", choice),
    place,
    help,
    h("label", { class: "check" }, revert, "Revert each to its configured value instead"),
  ];
  openForm(`Change ${nameOf(members)}`, "Apply", content, async () => {
    const settings = { [choice.value]: revert.checked ? null : valueOf(control) };
    const changes = members.map((member) => changeOf(member, settings));
    return (await apply(balancer, changes, reason)) && `Changed ${choice.value} of ${nameOf(members)}`;
  });
}
