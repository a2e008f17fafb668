// The URL holds the state of the view, as `#view?name=value`. So links, Back and reload all restore that state.
import { shallowReactive } from "./dom.js";

const PAGE_PREFIX = "page.";

export const route = shallowReactive({ view: "", params: new URLSearchParams() });

function readAddress() {
  const [view, ...query] = location.hash.slice(1).split("?");
  route.view = view || "audiences";
  route.params = new URLSearchParams(query.join("?"));
  for (const key of [route.view, `${route.view}/${param("tab")}`]) {
    sessionStorage.setItem(`address:${key}`, address(route.view, route.params));
  }
}

export function param(name, fallback = "") {
  return route.params.get(name) ?? fallback;
}

export function params(name) {
  return route.params.getAll(name);
}

// A list becomes a repeated parameter. An empty value is left out.
export function withValues(values, base = undefined) {
  const query = new URLSearchParams(base);
  for (const [name, value] of Object.entries(values)) {
    query.delete(name);
    for (const each of [value].flat()) {
      if (![null, undefined, "", false].includes(each)) {
        query.append(name, each);
      }
    }
  }
  return query;
}

function address(view, query) {
  return query.size ? `#${view}?${query}` : `#${view}`;
}

export function linkTo(view, values = {}) {
  return address(view, withValues(values));
}

// The current view with some values changed. The view's lists change too, so they start again at page one.
export function link(changes) {
  const kept = [...route.params].filter(([name]) => !name.startsWith(PAGE_PREFIX));
  return address(route.view, withValues(changes, kept));
}

export function pageOf(list) {
  return Math.max(1, Number.parseInt(param(PAGE_PREFIX + list), 10) || 1);
}

export function pageLink(list, page) {
  return address(route.view, withValues({ [PAGE_PREFIX + list]: page }, route.params));
}

// The last URL of a view, or of one of its tabs.
export function lastAddressOf(view, tab = undefined) {
  if (view === route.view && (tab === undefined || tab === param("tab"))) {
    return address(view, route.params);
  }
  return sessionStorage.getItem(`address:${tab === undefined ? view : `${view}/${tab}`}`) ?? linkTo(view, { tab });
}

// Adds an entry to the browser's history, so that Back undoes the change.
export function go(changes) {
  history.pushState(null, "", link(changes));
  readAddress();
}

// Changes the URL without a history entry, for small changes such as one more letter in a search.
export function replace(changes) {
  history.replaceState(null, "", link(changes));
  readAddress();
}

addEventListener("hashchange", () => {
  const before = route.params;
  const view = route.view;
  readAddress();
  if (view !== route.view || ["tab", "id", "run", "item"].some((name) => (before.get(name) ?? "") !== param(name))) {
    scrollTo(0, 0);
  }
});
readAddress();
