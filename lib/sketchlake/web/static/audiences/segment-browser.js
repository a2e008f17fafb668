// The segments of the chosen days, by dimension. Each can be added to the audience.
import { column, DataTable } from "../shared/data-table.js";
import { component, h } from "../shared/dom.js";
import { users, whole } from "../shared/format.js";
import { button, card, selectField, textField } from "../shared/parts.js";
import { link, param } from "../shared/router.js";
import { days } from "./audience.js";

export function operatorButtons(row, addTerm, disabled) {
  const operator = (word) =>
    button(word.toUpperCase(), () => addTerm(word, row), {
      class: "small",
      disabled,
      "aria-label": `${word.toUpperCase()} ${row.segment}`,
    });
  return h("span.operators", ["and", "or", "not"].map(operator));
}

export function segmentLink(segment) {
  return h("a", { href: link({ q: segment }) }, segment);
}

export const SegmentBrowser = component(["dimensions", "addTerm", "isOff"], (props) => () => {
  const options = Object.entries(props.dimensions).map(([name, values]) => [name, `${name} (${whole(values)})`]);
  const columns = [
    column(
      "Segment",
      (row) => [segmentLink(row.segment), h("p.detail", users(row), " users", row.name && ` · ${row.name}`)],
      "breaking",
    ),
    column("Add", (row) => operatorButtons(row, props.addTerm, props.isOff), "number"),
  ];
  const above = (answer) => answer.is_by_daily_users && h("p.detail", "In the order of their users on an average day.");
  const query = { dimension: param("dimension"), words: param("find"), ...days() };
  return card(
    "Segments",
    h(
      "div.pair-of-fields",
      selectField("Dimension", "dimension", [["", "All"], ...options]),
      textField("Search segments", "find", { type: "search" }),
    ),
    h(DataTable, {
      name: "segments",
      path: "segments",
      query,
      size: 10,
      columns,
      above,
      empty: "No segment of these days has that in its name.",
    }),
  );
});
