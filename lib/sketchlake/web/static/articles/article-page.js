// One article, with its duplicates and its related list.
import { DataTable } from "../shared/data-table.js";
import { component, h } from "../shared/dom.js";
import { card } from "../shared/parts.js";
import { loaded, note, useRequest } from "../shared/requests.js";
import { param } from "../shared/router.js";
import { MATCH_COLUMNS, relatedCard } from "./lists.js";
import { SideBySide } from "./side-by-side.js";

const NO_TEXT = "The last run stored no texts, since it was by an earlier release. Run `sketchlake articles` again.";

function draw({ id, title, text, duplicates }) {
  const query = { id };
  return [
    card(
      null,
      h("h1", title || id),
      h("p.detail", id),
      text === null ? note(NO_TEXT) : h("details", { open: !duplicates }, h("summary", "Its text"), h("p.prose", text)),
    ),
    card(
      "Duplicates and excerpts",
      h(DataTable, {
        name: "duplicates",
        path: "duplicates",
        query,
        size: 10,
        columns: MATCH_COLUMNS,
        empty: "It has none.",
      }),
    ),
    text !== null && h(SideBySide, { query, matches: "duplicates" }),
    relatedCard(query),
  ];
}

export const ArticlePage = component([], () => {
  const request = useRequest(() => ["page/article", { id: param("id") }]);
  return () => loaded(request, draw);
});
