// One merchant: its master record, its records, parts, chain, history and decisions.
import { column, DataTable, numberColumn, table } from "../shared/data-table.js";
import { component, h } from "../shared/dom.js";
import { decimal, moment, plain } from "../shared/format.js";
import { MapView } from "../shared/map-view.js";
import { card, facts } from "../shared/parts.js";
import { loaded, useRequest } from "../shared/requests.js";
import { param } from "../shared/router.js";
import { branchTable } from "./chains.js";
import { Decisions } from "./decisions.js";
import { merchantLink } from "./links.js";
import { Records } from "./records.js";

const NOT_FACTS = ["name", "lat", "lon", "records", "chain_id", "field_sources"];

const HISTORY_COLUMNS = [
  column("When", (event) => moment(event.at), "unbroken"),
  column("Event", (event) => [
    event.event,
    event.successor_id && [" into ", merchantLink(event.successor_id, event.successor_id)],
    event.split_from && [" from ", merchantLink(event.split_from, event.split_from)],
  ]),
];

function summary(master, records) {
  const shown = Object.entries(master).filter(([name, value]) => !NOT_FACTS.includes(name) && plain(value));
  const origin = (name) =>
    records.length > 1 && master.field_sources?.[name] ? ` (from ${master.field_sources[name]})` : "";
  const places = records
    .filter((record) => record.lat !== null)
    .map((record) => ({ lat: record.lat, lng: record.lon, label: `${record.record}: ${record.name}` }));
  return card(
    null,
    h(
      "div.halves",
      h(
        "div.stack",
        h("h1", master.name),
        facts(Object.fromEntries(shown.map(([name, value]) => [name, plain(value) + origin(name)]))),
      ),
      places.length > 0 && h(MapView, { places }),
    ),
  );
}

function parts(id) {
  const isPart = (row) => row.merchant_id === id;
  const columns = [
    column("Relation", (row) => (isPart(row) ? "is a part of" : "has the part")),
    column("Merchant", (row) =>
      isPart(row) ? merchantLink(row.related_id, row.related_name) : merchantLink(row.merchant_id, row.name),
    ),
    numberColumn("Score", (row) => decimal(row.score)),
  ];
  return card(
    "Parts",
    h(DataTable, {
      name: "parts",
      path: "parts",
      query: { id },
      size: 10,
      columns,
      empty: "It has no parts, and is a part of no other place.",
    }),
  );
}

function draw({ master, records, history }) {
  const historyCard = card("History", table(HISTORY_COLUMNS, history));
  if (!master) {
    return [
      card(null, h("h1", history[0].merchant_id), h("p", "This merchant is no longer open under this id.")),
      historyCard,
    ];
  }
  const id = master.merchant_id;
  return [
    summary(master, records),
    h(Records, { id, records }),
    h("div.halves", parts(id), historyCard),
    master.chain_id && card(`The chain ${master.brand}`, branchTable(master.chain_id, 10)),
    card("Decisions", h(Decisions, { query: { merchant_id: id } })),
  ];
}

export const MerchantPage = component([], () => {
  const request = useRequest(() => ["page/merchant", { id: param("id") }]);
  return () => loaded(request, draw);
});
