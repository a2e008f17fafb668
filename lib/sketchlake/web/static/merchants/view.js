// The tabs of the Merchants view.
import { component, h } from "../shared/dom.js";
import { tabs } from "../shared/parts.js";
import { lastAddressOf, param } from "../shared/router.js";
import { Chains } from "./chains.js";
import { Comparison } from "./comparison.js";
import { AllDecisions } from "./decisions.js";
import { Join } from "./join.js";
import { Leads } from "./leads.js";
import { MerchantPage } from "./merchant-page.js";
import { NewShop } from "./new-shop.js";
import { Review } from "./review.js";
import { Search } from "./search.js";

const TITLES = {
  review: "Review",
  search: "Search",
  check: "New shop",
  join: "Join",
  decisions: "Decisions",
  chains: "Chains",
  comparison: "Comparison",
  leads: "Leads",
};
const TABS = {
  review: Review,
  search: Search,
  check: NewShop,
  join: Join,
  decisions: AllDecisions,
  chains: Chains,
  comparison: Comparison,
  leads: Leads,
  merchant: MerchantPage,
};

export const MerchantsView = component([], () => () => {
  const tab = Object.hasOwn(TABS, param("tab")) ? param("tab") : "review";
  return h(
    "div.stack",
    tabs(TITLES, tab, (name) => lastAddressOf("merchants", name)),
    h(TABS[tab], { key: `${tab} ${param("id")}` }),
  );
});
