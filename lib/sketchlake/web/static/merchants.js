// Review, search, the platforms side by side, and leads.
import { decide, pair, review } from "./review.js";
import { address, afterTyping, api, bar, card, field, h, load, loaded, note, number, table } from "./ui.js";

function search(state) {
  const [found, shown] = [h("div"), h("div")];
  const input = h("input", { type: "search", value: state.get("q"), placeholder: "Name, address or merchant id", "aria-label": "Search merchants", oninput: afterTyping(find) });

  function inspect(a, b, said) {
    const button = (action, label) => h("button", { onclick: () => decide(action, a, b).then(() => inspect(a, b, "Recorded, for the next run."), (error) => inspect(a, b, error.message)) }, label);
    load(shown, async () => card(null, await pair(a, b), h("div.row", button("unbind", "Unbind: different"), button("undo", "Undo")), said && note(said)));
    scrollTo(0, 0);
  }

  function find() {
    state.set({ q: input.value.trim() });
    load(found, async () => table(await api("merchants", { pattern: input.value.trim() }), [
      ["Name", (row) => row.name], ["Address", (row) => row.address], ["Phones", (row) => row.phones.join(", ")],
      ["Records", ({ links: [first, ...others] }) => [h("div", first), others.map((other) => h("button.link", { onclick: () => inspect(first, other), title: "Compare" }, other))]],
      ["Merchant", (row) => h("code", row.merchant_id)],
    ], "No merchant has that in its name or address."));
  }

  find();
  return h("div.stack", shown, card(null, input, found));
}

async function comparison() {
  const [coverage, rows] = await Promise.all([api("coverage"), api("comparison")]);
  return h("div.stack",
    card("Coverage", table(coverage, [
      ["Platform", (row) => row.source], ["Share of all merchants", (row) => bar(row.coverage)],
      ["Listed", (row) => number(row.listed), 1], ["Only here", (row) => number(row.exclusive), 1],
    ], "There are no merchants.")),
    card("Where the platforms differ", table(rows, [
      ["Merchant", (row) => row.name], ["Field", (row) => row.field],
      ...coverage.map(({ source }) => [source, (row) => new Map(row.by_source).get(source)]),
    ], "Nothing differs. Fields are compared if two sources name them in `compare`.")));
}

async function leads(state) {
  const sources = (await api("coverage")).map((row) => row.source), shown = h("div");
  if (sources.length < 2) return note("Leads need two sources or more.");
  const choice = h("select", { onchange: show }, sources.map((source) => h("option", { selected: source === state.get("missing_from") && "" }, source)));
  const download = h("a.button", "Download all as CSV");

  function show() {
    const query = { missing_from: choice.value };
    state.set(query);
    download.href = address("api/leads.csv", query);
    load(shown, async () => table(await api("leads", query), [
      ["Name", (row) => [row.name, row.under_review && h("span.tag.bad", "under review")]], ["Address", (row) => row.address],
      ["Phones", (row) => row.phones.join(", ")], ["Listed by", (row) => row.sources.join(", ")],
    ], "It lacks none."));
  }

  show();
  return card(null, h("div.row.spread", field("Merchants missing from", choice), download), shown);
}

export default function merchants(state, signal) {
  const tabs = { review: () => review(signal), search: () => search(state), comparison, leads: () => leads(state) };
  const tab = Object.hasOwn(tabs, state.get("tab")) ? state.get("tab") : "review";
  const links = Object.keys(tabs).map((name) => h("a", { href: `#merchants?tab=${name}`, "aria-current": name === tab && "page" }, name));
  return [h("div.tabs", links), loaded(tabs[tab])];
}
