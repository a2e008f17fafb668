// Each job's latest state, all runs, and the tables.
import { column, DataTable, numberColumn } from "../shared/data-table.js";
import { component, h } from "../shared/dom.js";
import { ago, bytes, decimal, moment, whole } from "../shared/format.js";
import { button, card, checkField, tabs } from "../shared/parts.js";
import { refreshAll } from "../shared/requests.js";
import { lastAddressOf, linkTo, param } from "../shared/router.js";
import { RunDetails, stateTag } from "./run-details.js";

const NO_RUNS = "No job has run yet. Run `sketchlake run`.";

function runLink(run, label) {
  return h(
    "a",
    { href: linkTo("runs", { tab: "run", job: run.job, run: run.run_id, failed: run.state === "failed" }) },
    label,
  );
}

const RUN_COLUMNS = [
  column("Job", (run) => runLink(run, run.job)),
  column("State", (run) => [stateTag(run), run.message && h("p.message", run.message)]),
  column("Ended", (run) => moment(run.ended_at), "unbroken"),
  numberColumn("Seconds", (run) => decimal(run.seconds, 1)),
  numberColumn("Rejected", (run) => whole(run.counts.rejected)),
];

function jobs() {
  const columns = [
    ...RUN_COLUMNS,
    column("Last success", (run) => (run.last_success ? ago(run.last_success) : "never"), "unbroken"),
    column("", (run) => h("a", { href: linkTo("runs", { tab: "history", job: run.job }) }, "History")),
  ];
  return card(
    "Each job's latest run",
    h(DataTable, { key: "jobs", name: "jobs", path: "jobs", columns, empty: NO_RUNS }),
  );
}

function history() {
  const query = { job: param("job"), failed: param("failed") };
  return card(
    query.job ? `Runs of ${query.job}` : "All runs",
    h(
      "div.row",
      checkField("Only failures", "failed"),
      query.job && h("a", { href: linkTo("runs", { tab: "history" }) }, "Show all jobs"),
    ),
    h(DataTable, {
      key: "runs",
      name: "runs",
      path: "runs",
      query,
      columns: RUN_COLUMNS,
      empty: query.failed ? "No run has failed." : NO_RUNS,
    }),
  );
}

function tables() {
  const columns = [
    column("Table", "table"),
    numberColumn("Rows", "rows"),
    numberColumn("Size", (row) => bytes(row.bytes)),
    numberColumn("Version", "version"),
    column("Written", (row) => ago(row.updated)),
  ];
  return card(
    "Tables",
    h(DataTable, { key: "tables", name: "tables", path: "tables", size: 50, columns, empty: NO_RUNS }),
  );
}

export const RunsView = component([], () => () => {
  const tab = param("tab", "jobs");
  const draw = { history, tables, run: () => h(RunDetails) }[tab] ?? jobs;
  const titles = { jobs: "Jobs", history: "History", tables: "Tables" };
  return h(
    "div.stack",
    h(
      "div.row.spread",
      tabs(titles, tab, (name) => lastAddressOf("runs", name)),
      button("Refresh", refreshAll),
    ),
    draw(),
  );
});
