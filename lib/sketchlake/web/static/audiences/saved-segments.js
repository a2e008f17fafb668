// Saving the audience under a name, and editing or deleting what was saved.
import { column, DataTable } from "../shared/data-table.js";
import { component, h, ref, shallowRef, watch } from "../shared/dom.js";
import { counted } from "../shared/format.js";
import { button, card, checkbox, field, form } from "../shared/parts.js";
import { get, outcomeOf, post, refreshAll, useAction } from "../shared/requests.js";
import { go } from "../shared/router.js";
import { signed } from "../shared/settings.js";
import { days, expression, textOf } from "./audience.js";
import { textNode, wrapped } from "./model.js";
import { operatorButtons, segmentLink } from "./segment-browser.js";

function meaning(saved) {
  return saved.expression ?? `a list of ${counted(saved.ids, "user")}`;
}

export const SavedSegments = component(["sketched", "canSave", "addTerm"], (props) => {
  const name = ref("");
  const datesChoice = ref(null);
  const question = shallowRef(null);
  const action = useAction();
  const isNarrowed = () => days().from > props.sketched[0] || days().to < props.sketched.at(-1);
  const keepsDates = () => datesChoice.value ?? isNarrowed();
  const dismiss = () => {
    question.value = null;
  };
  watch(
    () => JSON.stringify([expression(), days(), name.value, keepsDates()]),
    () => {
      dismiss();
      action.error = null;
      action.said = null;
    },
  );

  async function store(own, text, said) {
    dismiss();
    await post("saved", signed({ name: own, expression: text }));
    refreshAll();
    return said;
  }

  async function save() {
    const own = name.value.trim();
    const node = textNode(expression());
    const text = await textOf(keepsDates() ? wrapped(node, "during", { first: days().from, last: days().to }) : node);
    const run = () => store(own, text, `Saved ${own} as \`${text}\`.`);
    const earlier = (await get("saved")).find((saved) => saved.name === own);
    if (!earlier) {
      return run();
    }
    question.value = {
      text: `${own} is now ${meaning(earlier)}, by ${earlier.who}. Replace it with ${text}?`,
      answer: "Replace",
      run,
    };
    return null;
  }

  function edit(saved) {
    name.value = saved.name;
    // Any dates that it was saved with are a part of its expression.
    datesChoice.value = false;
    go({ q: saved.expression });
  }

  function askToDelete(saved) {
    question.value = {
      text: `Delete ${saved.name}, which is ${meaning(saved)}?`,
      answer: "Delete",
      run: () => store(saved.name, null, `Deleted ${saved.name}.`),
    };
  }

  function savedView(saved) {
    const own = (label, onClick) =>
      button(label, () => onClick(saved), { class: "small", "aria-label": `${label} ${saved.name}` });
    return [
      segmentLink(saved.segment),
      h("p.detail", meaning(saved)),
      h(
        "div.row.spread",
        h("span.operators", saved.expression && own("Edit", edit), own("Delete", askToDelete)),
        operatorButtons({ ...saved, dimension: "segment" }, props.addTerm, !props.canSave),
      ),
    ];
  }

  function questionView({ text, answer, run }) {
    return h(
      "div.note.warning.stack",
      { role: "alertdialog", "aria-label": answer },
      h("p", text),
      h(
        "div.row",
        button(answer, () => action.run(run), { class: "primary" }),
        button("Cancel", dismiss),
      ),
    );
  }

  const onInput = (event) => {
    name.value = event.target.value;
  };
  const chooseDates = (isOn) => {
    datesChoice.value = isOn;
  };

  return () =>
    card(
      "Saved segments",
      form(
        () => props.canSave && action.run(save),
        h(
          "div.row",
          field("Name", h("input.wide", { value: name.value, required: true, maxlength: 100, onInput })),
          h("button.primary", { disabled: !props.canSave }, "Save"),
        ),
        checkbox(`Only from ${days().from} to ${days().to}`, keepsDates(), chooseDates),
      ),
      question.value && questionView(question.value),
      outcomeOf(action),
      h(DataTable, {
        name: "saved",
        path: "saved",
        size: 5,
        columns: [column("Saved", savedView, "breaking")],
        empty: "Nothing is saved yet.",
      }),
    );
});
