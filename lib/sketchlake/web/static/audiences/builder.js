// An expression as boxes that the user edits with the mouse. The boxes show the parse tree of the text.
import { component, h, shallowRef, watch } from "../shared/dom.js";
import { button, select } from "../shared/parts.js";
import { CompletingInput } from "./completing-input.js";
import { changedAt, isAll, isGroup, joined, textNode, withKind, wrapped } from "./model.js";
import { amountInput, MODIFIERS, modifierControls } from "./modifiers.js";

const GROUPS = [
  ["and", "All of"],
  ["or", "Any of"],
  ["then", "In this order"],
];

// Each of these actions asks the user for a term. Its function takes the node and the term, and returns the new node.
const ADDITIONS = {
  or: { label: "Or another…", make: (node, term) => joined(node, "or", term) },
  and: { label: "And another…", make: (node, term) => joined(node, "and", term) },
  later: { label: "Then, on a later day…", make: (node, term) => joined(node, "then", term) },
  replace: { label: "Replace with…", make: (_, term) => term },
};

// `edit` takes a function from the tree to the next tree.
export const Builder = component(["tree", "edit", "isOff", "dimensions"], (props) => {
  const asking = shallowRef(null);
  const change = (path, make) => props.edit((tree) => changedAt(tree, path, make));
  const ask = (path, make) => {
    asking.value = { path: path.join(), make };
  };
  const cancel = () => {
    asking.value = null;
  };
  watch(() => props.tree, cancel);

  function termPicker(path) {
    if (asking.value?.path !== path.join()) {
      return null;
    }
    const onChoose = (text) => change(path, (node) => asking.value.make(node, textNode(text)));
    return h(
      "div.row.picker",
      h(CompletingInput, {
        label: "Segment",
        placeholder: "dimension:value",
        takesFocus: true,
        onChoose,
        onCancel: cancel,
      }),
      button("Cancel", cancel),
    );
  }

  function menu(node, path, name) {
    const canBeGlob =
      node.kind === "text" && node.dimension in props.dimensions && !["segment", "cluster"].includes(node.dimension);
    const glob = {
      label: "Values that fit a pattern",
      make: () => ({ kind: "like", dimension: node.dimension, text: "*" }),
    };
    const direct = { ...MODIFIERS, ...(canBeGlob && { like: glob }) };
    const options = Object.entries({ ...ADDITIONS, ...direct }).map(([key, { label }]) => [key, label]);
    const chosen = (key, element) => {
      element.value = "";
      return key in ADDITIONS ? ask(path, ADDITIONS[key].make) : change(path, direct[key].make);
    };
    return [
      h("span.menu", select(`Change ${name}`, [["", "⋯"], ...options], "", chosen)),
      button("×", () => change(path, () => null), { class: "remove", "aria-label": `Remove ${name}` }),
    ];
  }

  function condition(node, path) {
    if (node.kind === "text") {
      return h("div.condition", h("code", node.text), menu(node, path, node.text));
    }
    const onChange = ({ target }) => change(path, () => ({ ...node, text: target.value }));
    const name = `${node.dimension} LIKE`;
    return h(
      "div.condition",
      h("code", name),
      h("input", { value: node.text, "aria-label": `Pattern of ${node.dimension}`, onChange }),
      menu(node, path, name),
    );
  }

  function link(node, path, place) {
    if (node.kind !== "then") {
      return h("span.word", node.kind);
    }
    const limit = (days) => change(path, () => ({ ...node, within: node.within.with(place, days) }));
    return h("span.word", "then within", amountInput("Within days", node.within[place], limit, "any"), "days");
  }

  function group(node, path) {
    const name = `the group ${path.map((place) => place + 1).join(".")}`.trim();
    const add = (make) => () => ask(path, (own, term) => joined(own, own.kind, make(term)));
    return h(
      "div.group",
      { class: node.kind, role: "group", "aria-label": name },
      h(
        "div.row.group-head",
        select(`Kind of ${name}`, GROUPS, node.kind, (kind) => change(path, () => withKind(node, kind))),
        button(
          "+ Condition",
          add((term) => term),
          { class: "small" },
        ),
        node.kind === "and" &&
          button(
            "+ Exclusion",
            add((term) => wrapped(term, "not")),
            { class: "small" },
          ),
        menu(node, path, name),
      ),
      h(
        "div.row",
        node.operands.map((operand, place) =>
          h("div.linked", place > 0 && link(node, path, place - 1), nodeView(operand, [...path, place])),
        ),
      ),
    );
  }

  function modifier(node, path) {
    const update = (settings) => change(path, () => ({ ...node, ...settings }));
    const unwrap = button("×", () => change(path, () => node.operands[0]), {
      class: "remove",
      "aria-label": `Remove the ${node.kind.toUpperCase()}`,
    });
    const parts = [
      nodeView(node.operands[0], [...path, 0]),
      h(
        "span.word",
        modifierControls(node, update),
        unwrap,
        node.kind !== "not" && menu(node, path, `this ${node.kind}`)[0],
      ),
    ];
    return h("div.modifier", { class: node.kind }, node.kind === "not" ? parts.reverse() : parts);
  }

  function nodeView(node, path) {
    const draw = node.operands.length ? modifier : condition;
    return [(isGroup(node) ? group : draw)(node, path), termPicker(path)];
  }

  function root(tree) {
    if (isAll(tree)) {
      return [
        h("span.detail", "Everyone."),
        button("+ Condition", () => ask([], (_, term) => term), { class: "small" }),
        termPicker([]),
      ];
    }
    return [
      nodeView(tree, []),
      !isGroup(tree) && button("+ Condition", () => ask([], ADDITIONS.and.make), { class: "small" }),
    ];
  }

  return () =>
    h("div.row.builder", { "aria-label": "Builder", role: "group", "aria-busy": props.isOff }, root(props.tree));
});
