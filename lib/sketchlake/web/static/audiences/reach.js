// How many users of the audience some segments reach together, and how many each segment adds.
import { column, DataTable, numberColumn } from "../shared/data-table.js";
import { h } from "../shared/dom.js";
import { users, whole } from "../shared/format.js";
import { checkField, shareBar } from "../shared/parts.js";
import { note } from "../shared/requests.js";
import { go, link, param, params } from "../shared/router.js";
import { CompletingInput } from "./completing-input.js";

function columns({ rows }) {
  const most = Math.max(1, ...rows.map((row) => row.added));
  return [
    column("Step", (row) => `${row.step}. ${row.expression}`, "breaking"),
    column("Adds", (row) => shareBar(row.added / most, whole(row.added)), "number"),
    numberColumn("Reached so far", users),
  ];
}

export function reach(query) {
  const steps = params("step");
  const chip = (step) =>
    h(
      "a.tag.picked",
      { href: link({ step: steps.filter((other) => other !== step) }), "aria-label": `Remove the step ${step}` },
      `${step} ×`,
    );
  const onChoose = (step) => go({ step: [...new Set([...steps, step])] });
  return [
    h(
      "div.row",
      h(CompletingInput, { label: "Add a step", placeholder: "a segment or an expression", onChoose }),
      checkField("Best order", "best"),
    ),
    h("div.row", steps.map(chip)),
    steps.length
      ? h(DataTable, {
          name: "reach",
          path: "reach",
          query: { ...query, step: steps, best: param("best") },
          columns,
          empty: "There are no steps.",
        })
      : note("Add some segments, such as the sites of a campaign, to see how many of this audience each one adds."),
  ];
}
