// The decisions that people have made. Each one in force can be withdrawn.
import { column, DataTable } from "../shared/data-table.js";
import { component, h } from "../shared/dom.js";
import { counted, moment } from "../shared/format.js";
import { button, card, tag, textField } from "../shared/parts.js";
import { outcomeOf, post, refreshAll, useAction } from "../shared/requests.js";
import { param } from "../shared/router.js";
import { signed } from "../shared/settings.js";
import { nameField, pairLink } from "./links.js";

// The request names the decisions by number, so it cannot withdraw a newer decision by someone else.
export async function undo(sequences) {
  const { withdrawn } = await post("page/undo", signed({ sequences }));
  refreshAll();
  if (!withdrawn.length) {
    return "Nothing was changed: someone has already withdrawn that decision.";
  }
  return `Withdrawn: ${withdrawn.length === 1 ? withdrawn[0] : counted(withdrawn.length, "decision")}.`;
}

export const Decisions = component(["query"], (props) => {
  const action = useAction();

  function state(decision) {
    if (decision.in_force) {
      const attributes = {
        class: "small",
        "aria-label": `Withdraw decision ${decision.sequence}`,
        disabled: action.isBusy,
      };
      return button("Withdraw", () => action.run(() => undo([decision.sequence])), attributes);
    }
    return decision.action !== "undo" && h("span.detail", "withdrawn");
  }

  const columns = [
    column("Records", (row) =>
      pairLink(row.record_a, row.record_b, `${row.name_a ?? row.record_a} and ${row.name_b ?? row.record_b}`),
    ),
    column("Decision", (row) => [`${row.sequence} `, tag(row.action, { bind: "good", unbind: "doubt" }[row.action])]),
    column("By", "who"),
    column("When", (row) => moment(row.at), "unbroken"),
    column("Note", (row) => row.note),
    column("", state),
  ];

  return () =>
    h(
      "div.stack",
      outcomeOf(action),
      h(DataTable, {
        name: "decisions",
        path: "decisions",
        query: props.query,
        columns,
        empty: "There are no such decisions yet.",
      }),
    );
});

export const AllDecisions = component(
  [],
  () => () =>
    card(
      "Decisions",
      h("div.row.spread", textField("Made by", "who", { type: "search" }), nameField()),
      h(Decisions, { query: { who: param("who") } }),
    ),
);
