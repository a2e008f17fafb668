// Build an audience from segments, and see its size, trend and profile.
import { afterTyping, api, bar, card, field, h, load, note, number, percent, table } from "./ui.js";

const TERM = /(?:"(?:[^"\\]|\\.)*"|[^\s()":]+):(?:"(?:[^"\\]|\\.)*"|[^\s()"]+)/g;
const quoted = (name) => (/^[^\s()"]+$/.test(name) ? name : `"${name.replace(/["\\]/g, "\\$&")}"`);

function combined(expression, operator, term) {
  if (!expression || expression === "all") return operator === "NOT" ? `NOT ${term}` : term;
  if (operator === "OR") return `${expression} OR ${term}`;
  let outside = expression.replace(TERM, "t");
  while (/\([^()]*\)/.test(outside)) outside = outside.replace(/\([^()]*\)/g, "t");
  return `${/\bor\b/i.test(outside) ? `(${expression})` : expression} AND ${operator === "NOT" ? "NOT " : ""}${term}`;
}

function trend(days) {
  const most = Math.max(1, ...days.map((day) => day.high)), step = 720 / Math.max(days.length, 7);
  const y = (users) => 132 - (112 * users) / most, every = Math.ceil(days.length / 10);
  return h("svg.trend", { viewBox: "0 0 720 154", role: "img", "aria-label": "Users each day" }, days.map((day, place) => {
    const x = (place + 0.5) * step;
    return h("g", h("title", `${day.day}: ${number(day.users)}`),
      h("rect", { x: x - step * 0.36, width: step * 0.72, y: y(day.users), height: 132 - y(day.users), rx: 2 }),
      !day.exact && h("line", { x1: x, x2: x, y1: y(day.low), y2: y(day.high) }),
      days.length <= 12 && h("text", { x, y: y(day.high) - 6 }, number(day.users)),
      place % every === 0 && h("text", { x, y: 149 }, day.day.slice(5)));
  }));
}

export default async function audiences(state) {
  const days = await api("days");
  const [size, daily, profile, overlaps, choices, saving] = Array.from({ length: 6 }, () => h("div"));
  const input = h("input.expression", { value: state.get("q"), placeholder: "all", spellcheck: "false", oninput: afterTyping(update) });
  const search = h("input", { type: "search", placeholder: "Search segments", "aria-label": "Search segments", oninput: afterTyping(offer) });
  const [first, last] = [["from", days[0]], ["to", days.at(-1)]].map(([key, day]) =>
    h("input", { type: "date", value: state.get(key) || day, min: days[0], max: days.at(-1), onchange: () => (update(), offer()) }));
  const range = () => ({ from: first.value !== days[0] && first.value, to: last.value !== days.at(-1) && last.value });
  const expression = () => input.value.trim() || "all";
  const choose = (text) => ((input.value = text), update());
  const link = (term) => h("button.link", { onclick: () => choose(term) }, term);

  const choice = (term, label, detail) => h("li", h("button.link", { onclick: () => choose(term), title: term }, label), h("small", detail),
    h("span.operators", ["AND", "OR", "NOT"].map((operator) =>
      h("button", { onclick: () => choose(combined(input.value.trim(), operator, term)), "aria-label": `${operator} ${term}` }, operator))));

  function offer() {
    load(choices, async () => {
      const pattern = search.value.trim(), has = (text) => text.toLowerCase().includes(pattern.toLowerCase());
      const [segments, clusters, saved] = await Promise.all([api("segments", { pattern, limit: 13, ...range() }), api("clusters"), api("saved")]);
      const lists = Object.entries({
        Saved: saved.filter((each) => has(each.name)).map((each) => choice(`segment:${quoted(each.name)}`, each.name, each.expression)),
        Segments: segments.filter((each) => each.segment !== "all").map((each) => choice(each.segment, each.segment, `${number(each.users)} users`)),
        Clusters: clusters.filter((each) => has(`${each.segment} ${each.name}`)).map((each) => choice(each.segment, each.name, `${each.segment} · ${number(each.users)} users`)),
      }).filter(([, items]) => items.length);
      return lists.length ? lists.map(([title, items]) => [h("h3", title), h("ul.choices", items)]) : note("No segment has that in its name.");
    });
  }

  function update() {
    state.set({ q: input.value.trim(), ...range() });
    const query = { expression: expression(), ...range() }, counting = api("count", query);
    const onceCounted = (make) => counting.then(make, () => null);
    load(size, async () => {
      const [found, everyone] = await Promise.all([counting, api("count", { expression: "all", ...range() })]);
      const interval = found.exact ? "exact" : `95% interval ${number(found.low)} to ${number(found.high)}`;
      return [h("p.figure", h("output", number(found.users)), " users"),
        h("p.detail", `${percent(found.users / Math.max(everyone.users, 1))} of all users · ${interval}`), found.warnings.map(note)];
    });
    load(daily, () => onceCounted(async () => [h("h3", "Users each day"), trend(await api("trend", query))]));
    load(profile, () => onceCounted(async () => table(await api("profile", { ...query, limit: 8 }), [
      ["Segment", (row) => link(row.segment)], ["Share", (row) => bar(row.share)], ["Lift", (row) => `${row.lift.toFixed(1)}×`, 1],
    ], "Nothing sets this audience apart.")));
    load(overlaps, () => onceCounted(async () => {
      const segment = query.expression.match(TERM)?.find((term) => !term.startsWith("cluster:"));
      if (!segment) return note("Pick a segment to see the audiences that it shares users with.");
      return [h("p.detail", `With ${segment}`), table((await api("overlaps", { segment })).slice(0, 7), [
        ["Segment", (row) => link(row.segment)], ["Shared users", (row) => number(row.users_both), 1], ["Jaccard", (row) => row.jaccard.toFixed(2), 1],
      ], "No stored audience overlaps much with it.")];
    }));
  }

  const name = h("input", { placeholder: "Name", "aria-label": "Name", required: "", maxlength: 100 });
  function save(event) {
    event.preventDefault();
    load(saving, async () => {
      await api("saved", {}, { name: name.value.trim(), expression: expression() });
      offer();
      return note(`Saved. Use it anywhere as \`segment:${quoted(name.value.trim())}\`.`);
    });
  }

  offer();
  update();
  return h("div.sided", card(null, search, choices), h("div.stack",
    card(null, h("div.row", field("Audience", input), field("From", first), field("To", last)),
      h("div.row.spread", size, h("form.row", { onsubmit: save }, h("button", { type: "button", onclick: () => choose("") }, "Clear"), name, h("button.primary", "Save"))),
      saving, daily),
    h("div.halves", card("Profile", profile), card("Overlapping audiences", overlaps))));
}
