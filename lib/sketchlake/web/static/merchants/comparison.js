// How many merchants each source lists, and the fields on which the sources disagree.
import { column, DataTable, numberColumn } from "../shared/data-table.js";
import { component, h } from "../shared/dom.js";
import { facetPickers } from "../shared/facets.js";
import { card, checkField, shareBar, textField } from "../shared/parts.js";
import { linkTo, param, params } from "../shared/router.js";
import { settings } from "../shared/settings.js";
import { merchantLink } from "./links.js";

function coverage() {
  const leads = (row) =>
    h("a", { href: linkTo("merchants", { tab: "leads", source: row.source, area: row.area }) }, "Leads");
  const columns = [
    column("Platform", "source"),
    param("areas") && column("Area", (row) => row.area ?? "unknown"),
    numberColumn("Listed", "listed"),
    numberColumn("Only there", "exclusive"),
    column("Share of all merchants", (row) => shareBar(row.coverage)),
    column("", leads),
  ];
  return card(
    "Coverage",
    checkField("By area", "areas"),
    h(DataTable, {
      name: "coverage",
      path: "coverage",
      query: { by_area: param("areas") },
      size: 10,
      columns,
      empty: "There are no merchants.",
    }),
  );
}

function differences() {
  const query = { words: param("q"), alike: param("alike"), pick: params("pick") };
  const columns = [
    column("Merchant", (row) => merchantLink(row.merchant_id, row.name)),
    column("Field", "field"),
    ...settings.sources.map((source) => column(source, (row) => row.by_source[source])),
  ];
  const empty = ({ unfiltered }) =>
    unfiltered
      ? "The filters leave nothing."
      : "No field differs. A source's `compare` in the config names the fields.";
  return card(
    "Where the platforms differ",
    h(
      "div.row",
      textField("Name", "q", { type: "search", class: "wide" }),
      checkField("Also where they agree", "alike"),
    ),
    h(DataTable, { name: "differences", path: "comparison", query, columns, above: facetPickers, empty }),
  );
}

export const Comparison = component([], () => () => h("div.stack", coverage(), differences()));
