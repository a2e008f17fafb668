// The audience in each period by itself, as bars with their 95% intervals.
import { downloads } from "../shared/data-table.js";
import { component, h } from "../shared/dom.js";
import { interval, whole } from "../shared/format.js";
import { select } from "../shared/parts.js";
import { loaded, useRequest } from "../shared/requests.js";
import { go, param } from "../shared/router.js";

const MOST_BARS = 5000;
const MOST_LABELLED = 10;

export const PERIODS = [
  ["day", "By day"],
  ["week", "By week"],
  ["month", "By month"],
];

function chart(rows) {
  const top = Math.max(1, ...rows.map((row) => row.high));
  const height = (count) => `${(100 * count) / top}%`;
  const isLabelled = rows.length <= MOST_LABELLED;

  function bar(row) {
    const label = `${row.period}: ${whole(row.users)} users${row.exact ? "" : ` (95%: ${interval(row)})`}`;
    return h(
      "li",
      { title: label, "aria-label": label },
      h("span.bar", { style: { height: height(row.users) } }),
      !row.exact && h("span.interval", { style: { bottom: height(row.low), height: height(row.high - row.low) } }),
      isLabelled && [
        h("span.value", { style: { bottom: height(row.high) } }, whole(row.users)),
        h("span.period", row.period.slice(5)),
      ],
    );
  }

  return [
    h("ol.trend", { class: { labelled: isLabelled } }, rows.map(bar)),
    !isLabelled &&
      h(
        "p.row.spread.detail",
        h("span", rows[0].period),
        h("span", `0 to ${whole(top)} users`),
        h("span", rows.at(-1).period),
      ),
  ];
}

export const Trend = component(["query"], (props) => {
  const query = () => ({ ...props.query, per: param("per", "day") });
  const request = useRequest(() => ["page/trend", { ...query(), size: MOST_BARS }]);
  return () =>
    h(
      "div.stack",
      h(
        "div.row.spread",
        h(
          "div.row",
          h("h2", "Trend"),
          select("Period", PERIODS, query().per, (per) => go({ per })),
          h("span.detail", `Each ${query().per} is counted by itself.`),
        ),
        h("span.detail", downloads("page/trend", query(), 1)),
      ),
      loaded(request, ({ rows }) => chart(rows)),
    );
});
