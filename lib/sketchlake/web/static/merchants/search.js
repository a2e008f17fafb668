// Finds merchants by any of their records.
import { column, DataTable } from "../shared/data-table.js";
import { component, h } from "../shared/dom.js";
import { card, textField } from "../shared/parts.js";
import { param } from "../shared/router.js";
import { merchantLink } from "./links.js";

export const SEARCH_LABEL = "Name, address, phone or id";
export const NOT_FOUND = "No merchant has a record with all of those words.";

const COLUMNS = [
  column("Name", (row) => merchantLink(row.merchant_id, row.name)),
  column("Address", "address"),
  column("Phones", "phones"),
  column("Record", "record"),
];

export const Search = component(
  [],
  () => () =>
    card(
      "Search merchants",
      textField(SEARCH_LABEL, "q", { type: "search" }),
      h(DataTable, {
        name: "found",
        path: "merchants",
        query: { words: param("q") },
        columns: COLUMNS,
        empty: NOT_FOUND,
      }),
    ),
);
