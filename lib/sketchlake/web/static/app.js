// Shows the view that the address names. Each view keeps its state there too.
import articles from "./articles.js";
import audiences from "./audiences.js";
import merchants from "./merchants.js";
import nearby from "./nearby.js";
import runs from "./runs.js";
import { h, load } from "./ui.js";

const views = { audiences, articles, merchants, nearby, runs };
let leaving = new AbortController();

function route() {
  const [asked, query] = location.hash.slice(1).split("?");
  const name = Object.hasOwn(views, asked) ? asked : "audiences";
  const params = new URLSearchParams(query);
  const state = {
    get: (key) => params.get(key) ?? "",
    set(values) {
      for (const [key, value] of Object.entries(values)) value ? params.set(key, value) : params.delete(key);
      history.replaceState(null, "", `#${name}?${params}`);
    },
  };
  leaving.abort();
  leaving = new AbortController();
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  const page = h("div");
  document.querySelector("main").replaceChildren(page);
  load(page, () => views[name](state, leaving.signal));
}

addEventListener("hashchange", route);
route();
