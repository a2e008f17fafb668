// Small components that all views use. They have no state of their own.
import { h } from "./dom.js";
import { heading, percent, plain } from "./format.js";
import { go, param, replace } from "./router.js";
import { TextInput } from "./text-input.js";

export function card(title, ...content) {
  return h("section.card", { "aria-label": title }, title && h("h2", title), ...content);
}

export function field(label, control) {
  return h("label.field", h("span", label), control);
}

export function button(label, onClick, attributes = {}) {
  return h("button", { type: "button", onClick, ...attributes }, label);
}

export function form(onSubmit, ...content) {
  const submit = (event) => {
    event.preventDefault();
    onSubmit(Object.fromEntries(new FormData(event.target)));
  };
  return h("form.stack", { onSubmit: submit }, ...content);
}

export function checkbox(label, checked, onChange) {
  return h(
    "label.check",
    h("input", { type: "checkbox", checked, onChange: (event) => onChange(event.target.checked) }),
    label,
  );
}

// Each option is a value, or `[value, label]`.
export function select(label, options, chosen, onChange) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h(
    "select",
    { "aria-label": label, value: chosen, onChange: (event) => onChange(event.target.value, event.target) },
    pairs.map(([value, text]) => h("option", { key: value, value }, text)),
  );
}

// The next three components keep their value in the URL, under `name`.
export function textField(label, name, attributes = {}) {
  return field(
    label,
    h(TextInput, { value: param(name), onSettle: (text) => replace({ [name]: text }), ...attributes }),
  );
}

export function selectField(label, name, options, chosen = param(name)) {
  return field(
    label,
    select(label, options, chosen, (value) => go({ [name]: value })),
  );
}

export function checkField(label, name) {
  return checkbox(label, Boolean(param(name)), (checked) => go({ [name]: checked && "1" }));
}

// `titles` maps each tab's name to its title.
export function tabs(titles, current, addressOf) {
  const tab = ([name, title]) =>
    h("a", { href: addressOf(name), "aria-current": name === current ? "true" : null }, title);
  return h("nav.tabs", Object.entries(titles).map(tab));
}

export function tag(text, tone = "") {
  return h("span.tag", { class: tone }, text);
}

export function shareBar(share, text = percent(share)) {
  return h("span.share", h("meter", { value: share ?? 0, "aria-hidden": true }), h("span", text));
}

export function facts(values) {
  const filled = Object.entries(values).filter(([, value]) => plain(value) !== "");
  return h(
    "dl.facts",
    filled.map(([name, value]) => [h("dt", heading(name)), h("dd", plain(value))]),
  );
}

// Takes the pieces of a text, each with whether it is highlighted.
export function marked(runs) {
  return runs.map(([text, isMarked]) => (isMarked ? h("mark", text) : text));
}

export function command(text) {
  // Browsers offer the clipboard only on loopback and under TLS.
  const copy = navigator.clipboard && button("Copy", () => navigator.clipboard.writeText(text));
  return h("div.command", h("code", text), copy);
}
