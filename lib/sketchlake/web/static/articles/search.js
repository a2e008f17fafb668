// Finds articles by title or id.
import { column, DataTable, numberColumn } from "../shared/data-table.js";
import { component, h } from "../shared/dom.js";
import { card, checkField, textField } from "../shared/parts.js";
import { param } from "../shared/router.js";
import { TITLE_COLUMN } from "./lists.js";

const COLUMNS = [TITLE_COLUMN, column("Id", "id", "breaking"), numberColumn("Duplicates", "duplicates")];

export const Search = component(
  [],
  () => () =>
    card(
      "Search articles",
      h(
        "div.row",
        textField("Title or id", "q", { type: "search", class: "wide" }),
        checkField("Only those with duplicates", "duplicated"),
      ),
      h(DataTable, {
        name: "articles",
        path: "articles",
        query: { words: param("q"), duplicated: param("duplicated") },
        columns: COLUMNS,
        empty: "No article has all of those words in its title or id.",
      }),
    ),
);
