// The recommendations for an item, or for a basket of them.
import { column, DataTable, numberColumn } from "../shared/data-table.js";
import { component, h } from "../shared/dom.js";
import { decimal } from "../shared/format.js";
import { card, textField } from "../shared/parts.js";
import { note } from "../shared/requests.js";
import { link, param, params } from "../shared/router.js";

function itemLink(item) {
  return h("a", { href: link({ item }) }, item);
}

function addLink(item) {
  const basket = params("item");
  return (
    basket.length > 0 &&
    !basket.includes(item) &&
    h("a.unbroken", { href: link({ item: [...basket, item] }), "aria-label": `Add ${item} to the basket` }, "Add")
  );
}

function chip(item) {
  return h(
    "a.tag.picked",
    { href: link({ item: params("item").filter((other) => other !== item) }), "aria-label": `Remove ${item}` },
    `${item} ×`,
  );
}

const ITEM_COLUMNS = [
  column("Item", (row) => itemLink(row.item), "breaking"),
  column("", (row) => addLink(row.item), "number"),
];

const LIST_COLUMNS = [
  column("Item", (row) => [`${row.rank}. `, itemLink(row.recommended)], "breaking"),
  numberColumn("Score", (row) => decimal(row.score ?? row.jaccard, 3)),
  column("", (row) => addLink(row.recommended), "number"),
];

export const Items = component([], () => () => {
  const basket = params("item");
  return h(
    "div.sided.result-first",
    card(
      "Items",
      textField("Item", "q", { type: "search" }),
      h(DataTable, {
        name: "items",
        path: "items",
        query: { words: param("q") },
        size: 15,
        columns: ITEM_COLUMNS,
        empty: "No such item has a list.",
      }),
    ),
    card(
      basket.length > 1 ? "Recommended for this basket" : "Recommended",
      h("div.row", basket.map(chip)),
      basket.length
        ? h(DataTable, {
            name: "recommended",
            path: "recommendations",
            query: { item: basket },
            columns: LIST_COLUMNS,
            empty: "There is nothing to recommend.",
          })
        : note("Choose an item. Then add others to make a basket."),
    ),
  );
});
