// The tabs of the Articles view.
import { component, h } from "../shared/dom.js";
import { tabs } from "../shared/parts.js";
import { lastAddressOf, param } from "../shared/router.js";
import { ArticlePage } from "./article-page.js";
import { Items } from "./items.js";
import { Search } from "./search.js";
import { TextCheck } from "./text-check.js";

const TITLES = { search: "Articles", check: "Check a text", items: "Recommendations" };
const TABS = { search: Search, check: TextCheck, items: Items };

export const ArticlesView = component([], () => () => {
  const tab = Object.hasOwn(TABS, param("tab")) ? param("tab") : "search";
  const content = param("id") ? h(ArticlePage, { key: param("id") }) : h(TABS[tab]);
  return h(
    "div.stack",
    tabs(TITLES, param("id") ? null : tab, (name) => lastAddressOf("articles", name)),
    content,
  );
});
