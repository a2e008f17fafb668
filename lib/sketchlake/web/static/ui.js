// Small parts that every view uses. Text reaches the page only as text nodes, so it can never be markup.
const SHAPES = new Set(["svg", "g", "circle", "line", "polyline", "rect", "text", "title"]);

export function h(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  const node = SHAPES.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  node.classList.add(...classes);
  for (const [key, value] of Object.entries(rest[0]?.constructor === Object ? rest.shift() : {})) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(key, value);
  }
  node.append(...children(rest));
  return node;
}

const children = (items) => [items].flat(Infinity).filter((item) => item != null && item !== false && item !== "");

export function address(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) => children(value).map((each) => [key, each]));
  return `${path}?${new URLSearchParams(pairs)}`;
}

export async function api(path, query, body) {
  const sending = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address(`api/${path}`, query), sending).catch(() => {
    throw new Error("The server does not answer. Is `sketchlake serve` still running?");
  });
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  throw new Error(answer.error ?? answer.detail?.map((each) => `${each.loc.at(-1)}: ${each.msg}`).join(" ") ?? "The server failed. See its log.");
}

// Fills a node with what `make` gives, or with its error. A slow answer never replaces a newer one.
export async function load(node, make) {
  const turn = (node.turn = Symbol());
  node.ariaBusy = "true";
  const content = await Promise.resolve().then(make).catch((error) => note(error.message));
  if (node.turn !== turn) return;
  node.ariaBusy = "false";
  node.replaceChildren(...children(content));
}

export function loaded(make) {
  const node = h("div");
  load(node, make);
  return node;
}

export function afterTyping(action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, 150);
  };
}

export const note = (text) => h("p.note", text.split("`").map((part, place) => (place % 2 ? h("code", part) : part)));
export const card = (title, ...content) => h("section.card", title && h("h2", title), content);
export const number = (value) => value.toLocaleString("en-US");
export const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
export const metres = (value) => (value < 1000 ? `${Math.round(value)} m` : `${(value / 1000).toFixed(1)} km`);
export const field = (label, input) => h("label.field", h("span", label), input);
export const bar = (share) => h("span.share", h("meter", { value: share }), percent(share));

// A column is [heading, row => cell], with a third item if it holds numbers.
export function table(rows, columns, nothing) {
  if (!rows.length) return note(nothing);
  const cell = (tag, isNumber, content) => h(isNumber ? `${tag}.number` : tag, content);
  return h("div.scroll", h("table",
    h("thead", h("tr", columns.map(([heading, , isNumber]) => cell("th", isNumber, heading)))),
    h("tbody", rows.map((row) => h("tr", columns.map(([, of, isNumber]) => cell("td", isNumber, of(row)))))),
  ));
}
