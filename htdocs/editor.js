// One setting, edited in place. A refresh leaves the control alone for as long as it holds unsaved typing.
import { apply, changeOf } from "./actions.js";
import { messageOf } from "./api.js";
import { notice } from "./dialogs.js";
import { h, setText, uniqueId } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { store } from "./store.js";

/** @typedef {{balancer: Balancer, member?: Member, reason?: string}} Target */

/** @param {Field} field */
export const isEditable = (field) => !store.fields.readonly && field.live !== false;

/** @param {Field} field @returns {HTMLInputElement | HTMLSelectElement} */
export function controlFor(field) {
  const choices = { lbmethod: store.fields.lbmethods, hcmethod: store.fields.hcmethods }[field.name];
  if (choices?.length) return h("select", {}, ...choices.map((choice) => h("option", {}, choice)));
  if (field.type === "flag") return h("input", { type: "checkbox", role: "switch" });
  const inputmode = field.type === "factor" ? "decimal" : undefined;
  return h("input", { type: "text", inputmode, autocomplete: "off", autocapitalize: "off", spellcheck: "false" });
}

/** @param {HTMLInputElement | HTMLSelectElement} control */
export function valueOf(control) {
  if (control instanceof HTMLInputElement && control.type === "checkbox") return control.checked ? "On" : "Off";
  // In many countries a phone's decimal keypad has a comma and no point. "1,000" is left for the API to refuse.
  return control.inputMode === "decimal" ? control.value.replace(/,(?=\d\d?\s*$)/, ".") : control.value;
}

/** @param {HTMLInputElement | HTMLSelectElement} control @param {string} text */
export function setValue(control, text) {
  if (valueOf(control) === text) return;
  if (control instanceof HTMLInputElement && control.type === "checkbox") control.checked = text === "On";
  else control.value = text;
}

/** An added member has no configuration to differ from. @param {Field} field @param {Balancer | Member} owner */
function configuredText(field, owner) {
  const override = "source" in owner && owner.source === "api" ? undefined : owner.overrides[field.name];
  return override ? format.setting(field, override.configured) || "none" : "";
}

/** @param {Field} field @returns {Part<Target>} */
function display(field) {
  const value = h("span", { class: "value" });
  const configured = h("span", { class: "configured" });
  const element = h("div", { class: "editor", "data-field": field.name }, value, configured);
  return {
    element,
    update({ balancer, member }) {
      const owner = member ?? balancer;
      const text = configuredText(field, owner);
      setText(value, format.setting(field, owner.settings[field.name]) || format.UNKNOWN);
      setText(configured, text && `configured ${text}`);
      element.classList.toggle("overridden", Boolean(text));
    },
  };
}

/**
 * Enter or the tick saves, and Escape abandons. Leaving the control does neither: a stray click must not move traffic.
 * @param {Field} field @param {string} label Names the control for screen readers.
 * @param {string} [helpId] The element that describes the field, if one is in sight.
 * @returns {Part<Target>}
 */
export function editor(field, label, helpId) {
  if (!isEditable(field)) return display(field);
  /** @type {Target} */
  let target;
  /** The balancer or member as it was when the typing began. @type {Balancer | Member} */
  let seen;
  let live = "";
  let dirty = false;
  let saving = false;

  const control = controlFor(field);
  const refusal = h("p", { class: "refusal", role: "alert", id: uniqueId() });
  const configured = h("span");
  const revert = h(
    "button",
    { type: "button", class: "configured", click: () => save(null) },
    icon("revert"),
    configured,
  );
  const confirm = h("button", { class: "save primary", "aria-label": `Save ${label}` }, icon("check"));
  const element = h("form", { class: "editor", "data-field": field.name }, control, confirm, revert, refusal);
  control.setAttribute("aria-label", label);
  control.setAttribute("aria-describedby", `${refusal.id} ${helpId ?? ""}`.trim());
  if (!helpId) control.title = `${field.help} ${format.capital(field.allowed)}.`;

  function render() {
    const owner = target.member ?? target.balancer;
    const text = configuredText(field, owner);
    live = format.setting(field, owner.settings[field.name]);
    if (!dirty) setValue(control, live);
    if (!dirty) seen = owner;
    element.classList.toggle("dirty", dirty);
    element.classList.toggle("overridden", Boolean(text));
    confirm.hidden = !dirty || field.type === "flag";
    revert.hidden = !text;
    setText(configured, `configured ${text}`);
    revert.setAttribute("aria-label", `Revert ${label} to configured ${text}`);
    const edit = owner.edits?.[field.name];
    revert.title = `${edit ? `Set by ${edit.who} at ${format.clock(Date.parse(edit.when))}: ${edit.why}. ` : ""}Revert to the configured value`;
  }

  /** @param {string} message */
  function refuse(message) {
    setText(refusal, message);
    control.setAttribute("aria-invalid", String(Boolean(message)));
    if (message) refusal.scrollIntoView({ block: "nearest" });
    if (message && !element.isConnected) notice(message, true);
  }

  /** @param {string | null} value Null drops the override. @returns {Promise<void>} */
  async function save(value) {
    if (saving) return;
    const typed = valueOf(control);
    saving = true;
    refuse("");
    // The button that was pressed is about to vanish, and would take the focus with it.
    if (element.contains(document.activeElement)) control.focus();
    let refused = false;
    try {
      await apply(target.balancer, [changeOf(seen, { [field.name]: value })], target.reason);
      seen = target.member ?? target.balancer;
    } catch (error) {
      refuse(messageOf(error));
      refused = true;
    }
    saving = false;
    const changedMeanwhile = valueOf(control) !== typed;
    if (field.type === "flag" && changedMeanwhile && !refused) return save(valueOf(control));
    dirty = field.type === "flag" ? false : (refused && dirty) || (dirty && changedMeanwhile);
    render();
  }

  control.addEventListener("input", () => {
    dirty = true;
    refuse("");
    render();
    if (field.type === "flag") save(valueOf(control));
  });
  control.addEventListener("blur", () => {
    dirty &&= saving || valueOf(control) !== live;
    render();
  });
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    if (dirty) save(valueOf(control));
  });
  element.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target instanceof HTMLSelectElement && dirty) {
      event.preventDefault();
      element.requestSubmit();
    }
    if (event.key !== "Escape" || !dirty) return;
    event.preventDefault();
    dirty = false;
    refuse("");
    control.focus();
    render();
  });

  return {
    element,
    update(fresh) {
      target = fresh;
      render();
    },
  };
}
