// The merchants that a platform lacks.
import { column, DataTable } from "../shared/data-table.js";
import { component, h } from "../shared/dom.js";
import { facetPickers } from "../shared/facets.js";
import { heading } from "../shared/format.js";
import { card, selectField, tag, textField } from "../shared/parts.js";
import { note } from "../shared/requests.js";
import { param, params } from "../shared/router.js";
import { settings } from "../shared/settings.js";
import { areaField, merchantLink } from "./links.js";

const NOT_COLUMNS = ["merchant_id", "name", "source", "missing_from", "under_review", "lat", "lon", "chain_id"];

// The config decides which columns there are, and many may be empty.
function columns({ rows }) {
  const filled = Object.keys(rows[0]).filter(
    (name) => !NOT_COLUMNS.includes(name) && rows.some((row) => row[name] !== null),
  );
  return [
    column("Name", (row) => [
      merchantLink(row.merchant_id, row.name),
      row.under_review && [" ", tag("may be listed", "doubt")],
    ]),
    ...filled.map((name) => column(heading(name), name)),
  ];
}

export const Leads = component([], () => () => {
  const source = param("source", settings.sources[0]);
  if (!source) {
    return note("The config has no [merchants] section. Add one. `sketchlake init -c new.toml` shows its keys.");
  }
  const query = { missing_from: source, words: param("q"), area: param("area"), pick: params("pick") };
  const empty = ({ unfiltered }) => (unfiltered ? "The filters leave nothing." : `${source} lists every merchant.`);
  return card(
    "Leads",
    h(
      "div.row",
      selectField("Missing from", "source", settings.sources, source),
      textField("Name or address", "q", { type: "search", class: "wide" }),
      areaField(),
    ),
    h(DataTable, { name: "leads", path: "leads", query, columns, above: facetPickers, empty }),
  );
});
