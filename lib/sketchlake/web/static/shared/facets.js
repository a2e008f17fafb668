// Filters whose choices are the values in a list. The URL holds each choice as `pick=COLUMN=VALUE`.
import { h } from "./dom.js";
import { heading, whole } from "./format.js";
import { select } from "./parts.js";
import { go, link, params } from "./router.js";

export function facetPickers({ facets = {} }) {
  const picks = params("pick");

  function picker([name, values]) {
    const options = values.map(({ value, rows }) => [`${name}=${value}`, `${value} (${whole(rows)})`]);
    return select(`Filter by ${name}`, [["", `${heading(name)}…`], ...options], "", (pick, element) => {
      element.value = "";
      go({ pick: [...new Set([...picks, pick])] });
    });
  }

  function chip(pick) {
    const href = link({ pick: picks.filter((other) => other !== pick) });
    return h("a.tag.picked", { href, "aria-label": `Remove the filter ${pick}` }, `${pick.replace("=", ": ")} ×`);
  }

  return h("div.row", Object.entries(facets).map(picker), picks.map(chip));
}
