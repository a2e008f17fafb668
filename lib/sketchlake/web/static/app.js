// The frame of the page: the links to the views, and the view that the address names.
import { ArticlesView } from "./articles/view.js";
import { AudiencesView } from "./audiences/view.js";
import { MerchantsView } from "./merchants/view.js";
import { NearbyView } from "./nearby/view.js";
import { RunsView } from "./runs/view.js";
import { component, createApp, h, watchEffect } from "./shared/dom.js";
import { loaded, useRequest } from "./shared/requests.js";
import { lastAddressOf, route } from "./shared/router.js";
import { settings } from "./shared/settings.js";

const VIEWS = new Map([
  ["audiences", { title: "Audiences", view: AudiencesView }],
  ["articles", { title: "Articles", view: ArticlesView }],
  ["merchants", { title: "Merchants", view: MerchantsView }],
  ["nearby", { title: "Nearby", view: NearbyView }],
  ["runs", { title: "Runs", view: RunsView }],
]);

const App = component([], () => {
  const request = useRequest(() => ["page/settings"]);
  watchEffect(() => Object.assign(settings, request.data));
  watchEffect(() => {
    document.title = `${VIEWS.get(route.view)?.title ?? "Not found"} · sketchlake`;
  });

  function viewLink([name, { title }]) {
    return h("a", { href: lastAddressOf(name), "aria-current": name === route.view ? "page" : null }, title);
  }

  function currentView() {
    return VIEWS.has(route.view)
      ? h(VIEWS.get(route.view).view)
      : h("p.note", "There is no such view. Choose one above.");
  }

  return () => [
    h(
      "header",
      h("a.brand", { href: "#audiences" }, h("img", { src: "icon.svg", alt: "", width: 22, height: 22 }), "sketchlake"),
      h("nav", { "aria-label": "Views" }, [...VIEWS].map(viewLink)),
    ),
    h("main", loaded(request, currentView)),
  ];
});

createApp(App).mount("#app");
