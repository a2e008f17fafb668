// A merchant's records. Those that are ticked can be split off.
import { column, DataTable } from "../shared/data-table.js";
import { component, h, reactive, shallowRef } from "../shared/dom.js";
import { button, card, checkbox } from "../shared/parts.js";
import { outcomeOf, post, refreshAll, useAction } from "../shared/requests.js";
import { signed } from "../shared/settings.js";
import { undo } from "./decisions.js";
import { LATER, nameField, pairLink } from "./links.js";

export const Records = component(["id", "records"], (props) => {
  const ticked = reactive(new Set());
  const made = shallowRef([]);
  const action = useAction();

  async function split() {
    const records = [...ticked];
    made.value = (await post("page/split", signed({ merchant_id: props.id, records }))).sequences;
    ticked.clear();
    refreshAll();
    return `Split off: ${records.join(", ")}. ${LATER}`;
  }

  async function undoSplit() {
    const said = await undo(made.value);
    made.value = [];
    return said;
  }

  return () => {
    const [first, ...others] = props.records;
    const tick = ({ record }) =>
      checkbox(record, ticked.has(record), (isOn) => (isOn ? ticked.add(record) : ticked.delete(record)));
    const columns = [
      column("Record", others.length ? tick : "record"),
      column("Name", "name"),
      column("Address", "address"),
      column("Phones", "phones"),
      column("", ({ record }) =>
        h(
          "span.row",
          record !== first.record && pairLink(first.record, record, "Why merged"),
          pairLink(record, null, "Join to another"),
        ),
      ),
    ];
    const canSplit = ticked.size > 0 && ticked.size < props.records.length && !action.isBusy;
    return card(
      "Records",
      h(DataTable, { name: "records", path: "records", query: { id: props.id }, columns, empty: "It has no records." }),
      others.length > 0 &&
        h(
          "div.row",
          button("Split off the ticked records", () => action.run(split), { disabled: !canSplit }),
          made.value.length > 0 && button("Undo the split", () => action.run(undoSplit)),
          nameField(),
        ),
      outcomeOf(action),
    );
  };
});
