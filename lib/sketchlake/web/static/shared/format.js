// Numbers and times as people read them.
import { h } from "./dom.js";

const AGE_UNITS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
];

export function whole(number) {
  return number?.toLocaleString("en", { maximumFractionDigits: 0 }) ?? "";
}

export function decimal(number, digits = 2) {
  return number?.toFixed(digits) ?? "";
}

export function percent(share) {
  return typeof share === "number" ? `${(100 * share).toFixed(1)}%` : "";
}

export function counted(number, noun) {
  return `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function metres(distance) {
  if (typeof distance !== "number") {
    return "";
  }
  return distance < 1000 ? `${whole(distance)} m` : `${decimal(distance / 1000, 1)} km`;
}

export function bytes(size) {
  return size < 1e6 ? `${whole(size / 1e3)} kB` : `${whole(size / 1e6)} MB`;
}

// An estimate gets the sign ≈.
export function users(count) {
  return count.exact === false
    ? h("span", { title: `95%: ${interval(count)}` }, `≈ ${whole(count.users)}`)
    : whole(count.users);
}

export function interval(count) {
  return `${whole(count.low)} to ${whole(count.high)}`;
}

export function moment(instant) {
  return instant ? new Date(instant).toLocaleString("sv", { dateStyle: "short", timeStyle: "short" }) : "";
}

export function ago(instant) {
  const seconds = (Date.now() - new Date(instant)) / 1000;
  const [unit, length] = AGE_UNITS.find(([, length]) => seconds >= length) ?? [];
  const text = unit ? `${counted(Math.floor(seconds / length), unit)} ago` : "just now";
  return h("time", { datetime: instant, title: moment(instant) }, text);
}

export function plain(value) {
  if (Array.isArray(value)) {
    return value.map(plain).join(", ");
  }
  if (value?.constructor === Object) {
    return Object.entries(value)
      .map(([key, each]) => `${key}: ${plain(each)}`)
      .join(", ");
  }
  return String(value ?? "");
}

export function heading(name) {
  return name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
}
