// The links and the fields that several tabs share.
import { h } from "../shared/dom.js";
import { field, textField } from "../shared/parts.js";
import { linkTo } from "../shared/router.js";
import { who } from "../shared/settings.js";

export const LATER = "It takes effect in the next run of `sketchlake merchants`.";

export function merchantLink(id, label) {
  return h("a", { href: linkTo("merchants", { tab: "merchant", id }) }, label);
}

export function pairLink(a, b, label) {
  return h("a", { href: linkTo("merchants", { tab: "join", a, b }) }, label);
}

export function areaField() {
  return textField("Area, as a geohash", "area", { placeholder: "anywhere", size: 12 });
}

export function nameField() {
  const onInput = (event) => {
    who.value = event.target.value;
  };
  return field("Your name", h("input", { value: who.value, onInput, maxlength: 200, size: 14 }));
}
