// Compares a text that is not stored with the archive.
import { column, DataTable } from "../shared/data-table.js";
import { component, h, ref } from "../shared/dom.js";
import { card, field, form } from "../shared/parts.js";
import { outcomeOf, post, refreshAll, useAction } from "../shared/requests.js";
import { go, param } from "../shared/router.js";
import { MATCH_COLUMNS, relatedCard } from "./lists.js";
import { SideBySide } from "./side-by-side.js";

const MOST_CHARACTERS = 1_000_000;

const COLUMNS = [
  ...MATCH_COLUMNS,
  column("Shared", ({ passages }) =>
    h(
      "details",
      h("summary", `Passages (${passages.length})`),
      passages.map((passage) => h("p", h("mark", passage))),
    ),
  ),
];

// A text is too long for the address, so it is kept here while another view is open.
const draft = ref("");

export const TextCheck = component([], () => {
  const action = useAction();

  async function check() {
    if (draft.value.length > MOST_CHARACTERS) {
      throw new Error("The text has over a million characters. Give it to `sketchlake duplicates --text -`.");
    }
    const { text } = await post("page/text", { text: draft.value });
    go({ text, other: null });
    refreshAll();
  }

  function onInput(event) {
    draft.value = event.target.value;
  }

  function results(query) {
    return [
      card(
        "Duplicates and excerpts",
        h(DataTable, {
          name: "matches",
          path: "text-matches",
          query,
          size: 10,
          columns: COLUMNS,
          empty: "No stored article has this text, or much of it.",
        }),
      ),
      h(SideBySide, { query, matches: "text-matches" }),
      relatedCard(query),
    ];
  }

  return () =>
    h(
      "div.stack",
      card(
        "Check a text",
        form(
          () => action.run(check),
          field("Text", h("textarea", { rows: 8, required: true, value: draft.value, onInput })),
          h("p", h("button.primary", { disabled: action.isBusy }, "Check")),
        ),
        outcomeOf(action),
      ),
      param("text") && results({ text: param("text") }),
    );
});
