// An article, with its near-duplicates and its related list.
import { afterTyping, api, card, h, load, note, table } from "./ui.js";

export default async function articles(state) {
  const first = await api("articles");
  const [list, shown] = [h("div"), h("div.stack")];
  const search = h("input", { type: "search", placeholder: "Search by id", "aria-label": "Search by id", oninput: afterTyping(find) });
  const link = (id) => h("button.link", { onclick: () => show(id) }, id);

  function find() {
    load(list, async () => {
      const ids = await api("articles", { pattern: search.value.trim(), limit: 20 });
      return ids.length ? h("ul.choices", ids.map((id) => h("li", link(id)))) : note("No id has that in it.");
    });
  }

  function show(id) {
    state.set({ id });
    load(shown, async () => {
      const { duplicates, related } = await api("article", { id });
      const [copies, others] = [duplicates.slice(0, 50), related.slice(0, 50)];
      // The texts come from the source, which may be slow or gone, so they are filled in later.
      const texts = api("article-texts", { id: [id, ...copies, ...others.map((each) => each.id)] }).catch(() => ({}));
      const text = (of, make) => {
        const node = h("div");
        load(node, async () => make(Object.hasOwn(await texts, of) ? (await texts)[of] : []));
        return node;
      };
      const preview = (of) => text(of, (parts) => h("span.detail.clipped", parts.join(" · ")));
      return [
        card(id, text(id, (parts) => parts.map((part, place) => h(place || parts.length === 1 ? "p" : "h3.title", part)))),
        card(`Near-duplicates (${duplicates.length})`, table(copies, [["Article", link], ["Text", preview]], "It has none.")),
        card("Related articles", table(others, [
          ["Article", (row) => link(row.id)], ["Text", (row) => preview(row.id)], ["Score", (row) => row.score.toFixed(2), 1],
        ], "No article is related to it.")),
      ];
    });
  }

  if (!first.length) return note("The last run of `sketchlake articles` found none.");
  find();
  show(state.get("id") || first[0]);
  return h("div.sided", card(null, search, list), shown);
}
