// The modifiers of a condition or group: NOT, DURING, ON N+ DAYS, EVENT and N+ TIMES.
import { h } from "../shared/dom.js";
import { select } from "../shared/parts.js";
import { days } from "./audience.js";
import { wrapped } from "./model.js";

const LAST_WEEK = { first: -6, last: 0 };

export const MODIFIERS = {
  not: { label: "Not", make: (node) => wrapped(node, "not") },
  during: { label: "During other days", make: (node) => wrapped(node, "during", LAST_WEEK) },
  days: { label: "On several days", make: (node) => wrapped(node, "days", { least: 2 }) },
  times: { label: "Several times", make: (node) => wrapped(node, "event", { least: 2 }) },
  event: { label: "In a single event", make: (node) => wrapped(node, "event", { least: 1 }) },
};

const RANGES = [
  ["last", "the last"],
  ["dates", "dates"],
  ["offsets", "days counted from To"],
];

// Only a field with a placeholder may be left empty.
export function amountInput(label, value, onAmount, placeholder = undefined, min = 1) {
  const onChange = ({ target }) =>
    target.reportValidity() && onAmount(target.value === "" ? null : target.valueAsNumber);
  return h("input", { type: "number", min, value, placeholder, required: !placeholder, "aria-label": label, onChange });
}

function rangeKind({ first, last }) {
  if (typeof first === "number" && last === 0) {
    return "last";
  }
  return [first, last].some((end) => typeof end === "number") ? "offsets" : "dates";
}

function rangeControls(node, update) {
  const kind = rangeKind(node);
  const starts = { last: LAST_WEEK, dates: { first: days().from, last: days().to }, offsets: { first: -13, last: -7 } };

  function end(name, label) {
    const set = (value) => update({ [name]: value });
    if (kind === "offsets" && typeof node[name] !== "string") {
      return amountInput(label, node[name], set, "any", null);
    }
    const onChange = ({ target }) => (target.value === "" || target.value >= "1000") && set(target.value || null);
    return h("input", { type: "date", value: node[name], "aria-label": label, onChange });
  }

  const ends =
    kind === "last"
      ? [amountInput("Last days", 1 - node.first, (count) => update({ first: 1 - count })), "days"]
      : [end("first", "First day"), "to", end("last", "Last day")];
  return ["during", select("Kind of days", RANGES, kind, (chosen) => update(starts[chosen])), ends];
}

export function modifierControls(node, update) {
  const least = (label) => amountInput(label, node.least, (amount) => update({ least: amount }));
  switch (node.kind) {
    case "during":
      return rangeControls(node, update);
    case "days":
      return ["on", least("Least days"), "or more days"];
    case "event":
      return ["in", least("Least events"), "or more single events"];
    default:
      return "not";
  }
}
