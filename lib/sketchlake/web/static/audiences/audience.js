// The audience that the address describes.
import { post } from "../shared/requests.js";
import { go, param } from "../shared/router.js";
import { ALL } from "./model.js";

export function expression() {
  return param("q").trim() || "all";
}

export function days() {
  return { from: param("from"), to: param("to") };
}

export function audienceQuery() {
  return { expression: expression(), ...days() };
}

export async function textOf(tree) {
  return (await post("page/expression", tree ?? ALL)).text;
}

export async function showTree(tree) {
  const text = await textOf(tree);
  go({ q: text === "all" ? null : text });
}
