// Two records side by side, with the evidence for and against a match, and the effect of a bind on other records.
import { h } from "../shared/dom.js";
import { decimal, heading, metres } from "../shared/format.js";
import { MapView } from "../shared/map-view.js";
import { marked, tag } from "../shared/parts.js";
import { note } from "../shared/requests.js";
import { merchantLink, pairLink } from "./links.js";

const SIDES = ["A", "B"];

function displacement(rival) {
  const named = `${rival.name}${rival.address ? `, ${rival.address}` : ""} (${rival.record})`;
  return h(
    "p.note.warning",
    `${rival.partner} is now one merchant with `,
    pairLink(rival.partner, rival.record, named),
    `. The source ${rival.source} lists each shop once, so a bind takes ${rival.record} out of that merchant.`,
  );
}

function fields({ records, fields }) {
  const title = (record, side) => h("th", `${SIDES[side]} · `, merchantLink(record.merchant_id, record.record));
  const row = ([name, texts]) =>
    h(
      "tr",
      h("th", { scope: "row" }, heading(name)),
      texts.map((runs) => h("td", marked(runs))),
    );
  return h(
    "table.records",
    h("thead", h("tr", h("td"), records.map(title))),
    h("tbody", Object.entries(fields).map(row)),
  );
}

function evidence(pair) {
  return h(
    "p.row",
    tag(`score ${decimal(pair.score)}`),
    pair.distance_m !== null && tag(`${metres(pair.distance_m)} apart`),
    pair.reasons.map((reason) => tag(reason, /^(same|within|bound)/.test(reason) ? "good" : "doubt")),
  );
}

export function pairView(pair) {
  const pins = pair.records
    .map((record, side) => ({ lat: record.lat, lng: record.lon, text: SIDES[side] }))
    .filter((pin) => pin.lat !== null);
  const partner = (record) =>
    h(
      "li",
      `${record.record}: `,
      merchantLink(record.merchant_id, record.name),
      record.address && `, ${record.address}`,
    );
  return [
    pair.displaced.map(displacement),
    h(
      "div.halves",
      h(
        "div.stack",
        fields(pair),
        evidence(pair),
        h("p", pair.verdict),
        pair.decisions.map((decision) => h("p.detail", decision)),
        pair.partners.length > 0 &&
          h(
            "details",
            h("summary", `Other records of their merchants (${pair.partners.length})`),
            h("ul", pair.partners.map(partner)),
          ),
      ),
      pins.length
        ? h(MapView, { key: pair.records.map((record) => record.record).join(), pins })
        : note("Neither has coordinates."),
    ),
  ];
}
