// Any two records, found by search, to bind or to keep apart.
import { column, DataTable } from "../shared/data-table.js";
import { component, h, shallowRef, watch } from "../shared/dom.js";
import { button, card, textField } from "../shared/parts.js";
import { loaded, outcomeOf, post, refreshAll, useAction, useRequest } from "../shared/requests.js";
import { link, param } from "../shared/router.js";
import { signed } from "../shared/settings.js";
import { undo } from "./decisions.js";
import { LATER, nameField } from "./links.js";
import { pairView } from "./pair.js";
import { NOT_FOUND, SEARCH_LABEL } from "./search.js";

function chooser(side) {
  const title = `Record ${side.toUpperCase()}`;
  if (param(side)) {
    return card(
      title,
      h("p.row.spread", h("b", param(side)), h("a", { href: link({ [side]: null }) }, "Choose another")),
    );
  }
  const words = param(`find_${side}`);
  const columns = [
    column("Name", (row) => h("a", { href: link({ [side]: row.record }) }, row.name)),
    column("Address", "address"),
    column("Record", "record"),
  ];
  return card(
    title,
    textField(SEARCH_LABEL, `find_${side}`, { type: "search" }),
    words && h(DataTable, { name: side, path: "merchants", query: { words }, size: 8, columns, empty: NOT_FOUND }),
  );
}

export const Join = component([], () => {
  const request = useRequest(() => param("a") && param("b") && ["page/pair", { a: param("a"), b: param("b") }]);
  const action = useAction();
  const made = shallowRef(null);

  watch([() => param("a"), () => param("b")], () => {
    made.value = null;
    Object.assign(action, { said: null, error: null });
  });

  async function decide(pair, choice, said) {
    const [a, b] = pair.records.map((record) => record.record);
    made.value = (await post("page/decisions", signed({ action: choice, a, b }))).sequence;
    refreshAll();
    return made.value ? `${said}. ${LATER}` : "That was decided already.";
  }

  async function undoOwn() {
    const said = await undo([made.value]);
    made.value = null;
    return said;
  }

  function draw(pair) {
    const disabled = action.isBusy || request.isLoading;
    return card(
      "Are they one shop?",
      pairView(pair),
      h(
        "div.row",
        button("Bind: same shop", () => action.run(() => decide(pair, "bind", "Bound")), {
          class: "primary",
          disabled,
        }),
        button("Unbind: different", () => action.run(() => decide(pair, "unbind", "Unbound")), { disabled }),
        made.value && button("Undo", () => action.run(undoOwn), { disabled }),
        nameField(),
      ),
      outcomeOf(action),
    );
  }

  return () => h("div.stack", h("div.halves", chooser("a"), chooser("b")), loaded(request, draw));
});
