// The chains, largest first, and one chain's branches.
import { column, DataTable, numberColumn } from "../shared/data-table.js";
import { component, h } from "../shared/dom.js";
import { percent } from "../shared/format.js";
import { card, textField } from "../shared/parts.js";
import { link, param } from "../shared/router.js";
import { areaField, merchantLink } from "./links.js";

const BRANCH_COLUMNS = [
  column("Branch", (row) => merchantLink(row.merchant_id, row.name)),
  column("Address", "address"),
  column("District", "district"),
  column("Sources", "sources"),
];

const CHAIN_COLUMNS = [
  column("Brand", (row) => h("a", { href: link({ chain: row.chain_id, brand: row.brand }) }, row.brand)),
  numberColumn("Branches", "branches"),
  numberColumn("Share of merchants", (row) => percent(row.share)),
];

export function branchTable(chain, size = 20) {
  const query = { chain, area: param("area") };
  return h(DataTable, {
    key: "branches",
    name: "branches",
    path: "branches",
    query,
    size,
    columns: BRANCH_COLUMNS,
    empty: "It has no branch in this area.",
  });
}

export const Chains = component([], () => () => {
  if (param("chain")) {
    const back = h("a", { href: link({ chain: null, brand: null }) }, "All chains");
    return card(`Branches of ${param("brand")}`, h("div.row.spread", areaField(), back), branchTable(param("chain")));
  }
  const query = { words: param("q"), area: param("area") };
  return card(
    "Chains",
    h("div.row", textField("Brand", "q", { type: "search", class: "wide" }), areaField()),
    h(DataTable, {
      key: "chains",
      name: "chains",
      path: "chains",
      query,
      columns: CHAIN_COLUMNS,
      empty: "No chain was found.",
    }),
  );
});
