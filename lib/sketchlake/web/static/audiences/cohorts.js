// The cohort table: for the users who entered the audience in one period, the share who returned in each later one.
import { column, DataTable, numberColumn } from "../shared/data-table.js";
import { h } from "../shared/dom.js";
import { interval, percent, whole } from "../shared/format.js";
import { selectField } from "../shared/parts.js";
import { param, replace } from "../shared/router.js";
import { CompletingInput } from "./completing-input.js";
import { PERIODS } from "./trend.js";

const DAYS_FOR_WEEKS = 21;
const DAY_MILLISECONDS = 86_400_000;

function cellView(cell) {
  const title = `${whole(cell.users)} users${cell.exact ? "" : ` (95%: ${interval(cell)})`}`;
  return h("span.shaded", { title, style: { "--share": percent(cell.share) } }, percent(cell.share));
}

function columns({ rows }) {
  const periods = [...new Set(rows.flatMap((row) => Object.keys(row.cells).map(Number)))].sort(
    (one, other) => one - other,
  );
  return [
    column("Cohort", "cohort", "unbroken"),
    numberColumn("Users", (row) => `${row.exact ? "" : "≈ "}${whole(row.users)}`),
    ...periods.map((after) => column(`+${after}`, (row) => row.cells[after] && cellView(row.cells[after]), "cell")),
  ];
}

export function cohorts(query) {
  const isLong = (new Date(query.to) - new Date(query.from)) / DAY_MILLISECONDS >= DAYS_FOR_WEEKS;
  const per = param("cohorts", isLong ? "week" : "day");
  const onSettle = (returning) => replace({ returning });
  return [
    h(
      "div.row",
      selectField("Cohorts", "cohorts", PERIODS, per),
      h(CompletingInput, {
        label: "Who come back as",
        value: param("returning"),
        placeholder: "this audience",
        onSettle,
      }),
    ),
    h(DataTable, {
      name: "cohorts",
      path: "cohorts",
      query: { ...query, per, returning: param("returning").trim() },
      columns,
      empty: "The audience has no users on any of these days.",
    }),
  ];
}
