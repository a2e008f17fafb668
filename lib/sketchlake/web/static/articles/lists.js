// The lists that a stored article and a pasted text both have.
import { column, DataTable, numberColumn } from "../shared/data-table.js";
import { h } from "../shared/dom.js";
import { decimal } from "../shared/format.js";
import { card, tag } from "../shared/parts.js";
import { link, linkTo } from "../shared/router.js";

const RELATIONS = { duplicate: "near-duplicate", within: "holds this text", holds: "excerpt of this text" };

export function articleLink(id, label) {
  return h("a", { href: linkTo("articles", { tab: "article", id }) }, label);
}

export const TITLE_COLUMN = column("Title", (row) => articleLink(row.id, row.title || row.id));

export const MATCH_COLUMNS = [
  TITLE_COLUMN,
  column("Id", "id", "breaking"),
  column("It is", (row) => [RELATIONS[row.relation], row.is_kept && [" ", tag("kept", "good")]]),
  numberColumn("Jaccard", (row) =>
    row.relation === "duplicate" && row.jaccard === null ? "through others" : decimal(row.jaccard, 3),
  ),
  numberColumn("Containment", (row) => decimal(row.containment, 3)),
  column("", (row) => h("a", { href: link({ other: row.id }), "aria-label": `Compare with ${row.id}` }, "Compare")),
];

export function relatedCard(query) {
  const columns = [TITLE_COLUMN, column("Id", "id", "breaking"), numberColumn("Score", (row) => decimal(row.score, 3))];
  return card(
    "Related articles",
    h(DataTable, { name: "related", path: "related", query, columns, empty: "No article is related to it." }),
  );
}
