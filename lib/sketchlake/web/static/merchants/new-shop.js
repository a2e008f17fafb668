// Checks whether a shop is known already.
import { column, DataTable, numberColumn } from "../shared/data-table.js";
import { component, h } from "../shared/dom.js";
import { decimal, metres } from "../shared/format.js";
import { card, tag, textField } from "../shared/parts.js";
import { note } from "../shared/requests.js";
import { param } from "../shared/router.js";
import { merchantLink } from "./links.js";

const FIELDS = { name: "Name", address: "Address", phone: "Phone", at: "Latitude and longitude" };

const COLUMNS = [
  column("Merchant", (row) => merchantLink(row.merchant_id, row.name)),
  column("Address", "address"),
  column("Verdict", (row) => (row.decision === "match" ? tag("the same", "good") : tag("perhaps", "doubt"))),
  numberColumn("Score", (row) => decimal(row.score)),
  numberColumn("Distance", (row) => metres(row.distance_m)),
  column("Reasons", "reasons"),
];

export const NewShop = component([], () => () => {
  const query = Object.fromEntries(Object.keys(FIELDS).map((name) => [name, param(name).trim()]));
  const isEnough = query.name && (query.address || query.phone || query.at);
  return h(
    "div.sided",
    card(
      "A new shop",
      Object.entries(FIELDS).map(([name, label]) => textField(label, name)),
    ),
    card(
      "Known merchants that it may be",
      isEnough
        ? h(DataTable, {
            name: "matches",
            path: "lookup",
            query,
            columns: COLUMNS,
            empty: "No known merchant is like it, so it seems to be new.",
          })
        : note("Give its name, and its address, phone or position."),
    ),
  );
});
