// Numbers, times and settings as text.

export const UNKNOWN = "–";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const timeOfDay = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const date = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });

/** @param {number} value */
const short = (value) => (value < 10 ? String(Number(value.toFixed(1))) : whole.format(value));

/** @param {number | null} value */
export function number(value) {
  if (value === null) return UNKNOWN;
  return value < 10000 ? short(value) : compact.format(value);
}

/** @param {number} count @param {string} noun */
export const plural = (count, noun) => `${whole.format(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number | null} fraction */
export function percent(fraction) {
  if (fraction === null) return UNKNOWN;
  return `${fraction < 0.01 ? Number((fraction * 100).toPrecision(1)) : short(fraction * 100)}%`;
}

/** @param {number | null} seconds */
export function latency(seconds) {
  if (seconds === null) return UNKNOWN;
  return seconds < 1 ? `${short(seconds * 1000)} ms` : `${short(seconds)} s`;
}

/** @param {number} count */
export function bytes(count) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  const power = Math.min(Math.floor(Math.log10(count || 1) / 3), units.length - 1);
  return `${short(count / 1000 ** power)} ${units[power]}`;
}

/** @param {number} milliseconds */
export function span(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
}

/** The time of day, after the date unless that is today's. @param {number} milliseconds */
export function clock(milliseconds) {
  const today = new Date(milliseconds).toDateString() === new Date().toDateString();
  return `${today ? "" : `${date.format(milliseconds)} `}${timeOfDay.format(milliseconds)}`;
}

/** The commonest scheme says nothing and costs width. @param {string} url */
export const address = (url) => url.replace(/^http:\/\//, "").replace(/^unix:.*\/(ballast-\w{8})\/socket\|.*/, "$1");

/** Only a virtual host is worth naming. @param {string} name */
export const vhost = (name) => (name === "main" ? "" : name);

/** A setting as the configuration would spell it. @param {Field} field @param {Value} value */
export function setting(field, value) {
  if (typeof value === "boolean") return value ? "On" : "Off";
  if (typeof value !== "number") return value ?? "";
  if (field.type === "percent") return `${value}%`;
  if (field.type === "size" && value && value % 1024 === 0) {
    return value % 1048576 ? `${value / 1024}k` : `${value / 1048576}m`;
  }
  if (field.type === "duration" && value) {
    if (value % 1) return `${Number((value * 1000).toFixed(3))}ms`;
    if (value % 60) return `${value}s`;
    return value % 3600 ? `${value / 60}m` : `${value / 3600}h`;
  }
  return String(value);
}

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
