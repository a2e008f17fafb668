// The tree of an expression, and the changes that the builder makes to it. The server parses and prints it.
// A path is the list of operand numbers that leads from the root to a node. No function here changes its arguments.

export const ALL = { kind: "text", text: "all", dimension: "all", operands: [] };

export function textNode(text, dimension = "") {
  return { kind: "text", text, dimension, operands: [] };
}

export function isGroup(node) {
  return ["and", "or", "then"].includes(node.kind);
}

export function isAll(node) {
  return node.kind === "text" && node.text === "all";
}

export function wrapped(node, kind, settings = {}) {
  return { kind, operands: [node], ...settings };
}

// `change` is given the node at the path, and returns another one, or null to remove it.
export function changedAt(node, [place, ...rest], change) {
  if (place === undefined) {
    return change(node);
  }
  const operand = changedAt(node.operands[place], rest, change);
  if (operand) {
    return { ...node, operands: node.operands.with(place, operand) };
  }
  const operands = node.operands.toSpliced(place, 1);
  if (operands.length < 2) {
    return operands[0] ?? null;
  }
  return { ...node, operands, within: node.within.toSpliced(Math.max(place - 1, 0), 1) };
}

// If the node is already a group of that kind, it is extended. Any other node is put into a new group.
export function joined(node, kind, other) {
  const group = node.kind === kind ? node : { kind, operands: [node], within: [] };
  return { ...group, operands: [...group.operands, other], within: kind === "then" ? [...group.within, null] : [] };
}

export function withKind(group, kind) {
  return { ...group, kind, within: kind === "then" ? group.operands.slice(1).map(() => null) : [] };
}

function isOfDimension(node, dimension) {
  return node.kind === "or"
    ? node.operands.every((operand) => isOfDimension(operand, dimension))
    : node.dimension === dimension;
}

// Adds a term as a speaker would mean it. In "news, and Tokyo, or Osaka", Osaka is an alternative to Tokyo only.
export function withTerm(tree, word, term) {
  const added = word === "not" ? wrapped(term, "not") : term;
  if (isAll(tree)) {
    return added;
  }
  if (word !== "or") {
    return joined(tree, "and", added);
  }
  const conditions = tree.kind === "and" ? tree.operands : [];
  const sameDimension = conditions.findLastIndex((node) => isOfDimension(node, term.dimension));
  const place = sameDimension >= 0 ? sameDimension : conditions.findLastIndex((node) => node.kind !== "not");
  return changedAt(tree, place >= 0 ? [place] : [], (node) => joined(node, "or", term));
}
