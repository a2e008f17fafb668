// Two merchant records side by side, and the queue of doubtful pairs.
import map from "./map.js";
import { api, card, h, load, metres, note } from "./ui.js";

// Marks what the other text lacks, by pairs of characters, which suits scripts without spaces too.
function marked(text, other) {
  if (!text) return h("span.detail", "none");
  const letters = [...text], theirs = (other ?? "").toLowerCase();
  const isShared = (start) => start >= 0 && start + 2 <= letters.length && theirs.includes(letters.slice(start, start + 2).join("").toLowerCase());
  const runs = [];
  letters.forEach((letter, place) => {
    const differs = Boolean(other) && text !== other && !isShared(place) && !isShared(place - 1);
    if (runs.at(-1)?.differs === differs) runs.at(-1).text += letter;
    else runs.push({ differs, text: letter });
  });
  return runs.map((run) => (run.differs ? h("mark", run.text) : run.text));
}

export async function pair(a, b) {
  const told = await api("explain", { a, b }), [one, other] = told.records;
  const text = (record, key) => (key === "phones" ? record.phones?.join(", ") : record[key]);
  const points = told.records.map((record, place) => ({ ...record, kind: "stop", text: "AB"[place], label: record.name })).filter((point) => point.lat != null);
  return h("div.pair", h("div",
    h("table.records", h("thead", h("tr", h("th"), told.records.map((record, place) => h("th", `${"AB"[place]} · ${record.record}`)))),
      h("tbody", ["name", "address", "phones", "brand", "branch"].map((key) => h("tr", h("th", key),
        [[one, other], [other, one]].map(([own, theirs]) => h("td", marked(text(own, key), text(theirs, key)))))))),
    h("p.tags", h("span.tag.score", `score ${told.score.toFixed(2)}`), told.distance_m != null && h("span.tag", `${metres(told.distance_m)} apart`),
      told.reasons.map((reason) => h(/^same|^within|^bound/.test(reason) ? "span.tag.good" : "span.tag.bad", reason))),
    points.length === 1 && h("p.detail", `Only ${points[0].text} has coordinates.`),
    told.decisions.map((decision) => h("p.detail", decision))),
  points.length ? map(points, { height: 400 }) : note("Neither has coordinates."));
}

export const decide = (action, a, b) => api("decisions", {}, { action, a, b, who: localStorage.getItem("who") || null });

export async function review(signal) {
  let queue = await api("review", { limit: 200 }), place = 0, isBusy = false;
  const done = [], [shown, status] = [h("div"), h("div", { role: "status" })];
  const who = h("input", { placeholder: "Your name", "aria-label": "Your name", value: localStorage.getItem("who"), onchange: () => localStorage.setItem("who", who.value.trim()) });

  // No key counts until the next pair is on the screen, so that none is decided unseen.
  async function act(change) {
    if (isBusy) return;
    isBusy = true;
    await load(status, change);
    if (!queue.length) queue = await api("review", { limit: 200 }).catch(() => []);
    place = Math.max(0, Math.min(place, queue.length - 1));
    await load(shown, async () => (queue.length
      ? [h("p.detail", `Pair ${place + 1} of ${queue.length}${queue.length === 200 ? " or more" : ""}`), await pair(queue[place].record_a, queue[place].record_b)]
      : note("No pair needs review. Decisions take effect in the next run of `sketchlake merchants`.")));
    isBusy = false;
  }

  const answer = (action, said) => act(async () => {
    if (!queue.length) return null;
    await decide(action, queue[place].record_a, queue[place].record_b);
    done.push(...queue.splice(place, 1));
    return note(`${said}: ${done.at(-1).name_a} and ${done.at(-1).name_b}.`);
  });
  const undo = () => act(async () => {
    if (!done.length) return note("There is nothing to undo.");
    await decide("undo", done.at(-1).record_a, done.at(-1).record_b);
    queue.splice(place, 0, done.pop());
    return note("Undone.");
  });
  const keys = {
    b: ["Bind: same shop", () => answer("bind", "Bound")],
    u: ["Unbind: different", () => answer("unbind", "Unbound")],
    z: ["Undo", undo],
    k: ["Back", () => act(() => void place--)],
    j: ["Skip", () => act(() => void place++)],
  };
  addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey || event.repeat;
    if (!isTyping) keys[event.key.toLowerCase()]?.[1]();
  }, { signal });
  await act(() => null);
  return card(null, shown, h("div.row.spread", h("div.row", Object.entries(keys).map(([key, [label, action]]) =>
    h(key === "b" ? "button.primary" : "button", { onclick: action }, h("kbd", key.toUpperCase()), label))), who), status);
}
