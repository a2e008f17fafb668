// One run: how it ended, what it counted, and the rows that it rejected.
import { column, DataTable } from "../shared/data-table.js";
import { component, h } from "../shared/dom.js";
import { facetPickers } from "../shared/facets.js";
import { decimal, moment, whole } from "../shared/format.js";
import { card, facts, tag } from "../shared/parts.js";
import { loaded, note, useRequest } from "../shared/requests.js";
import { param, params } from "../shared/router.js";

const REJECT_COLUMNS = [
  column("Reason", "reason"),
  column("Source", "source"),
  column("File", "file"),
  column("Row", (reject) => h("code", reject.row)),
];

export function stateTag(run) {
  return tag(run.state, run.state === "failed" ? "error" : "good");
}

function mapped(values, format) {
  return Object.fromEntries(Object.entries(values).map(([name, value]) => [name, format(value)]));
}

function draw(run) {
  const query = { job: run.job, run_id: run.run_id, failed: String(run.state === "failed"), pick: params("pick") };
  const empty = run.counts.rejected
    ? "No such rows are stored. A later run of the job replaces an earlier one's."
    : "No rejected rows are stored for this run.";
  return [
    card(
      `A run of ${run.job}`,
      h("p", stateTag(run)),
      run.message && h("p.note.error", run.message),
      h(
        "div.columns",
        facts({
          ended: moment(run.ended_at),
          seconds: decimal(run.seconds, 1),
          from_day: run.from_day,
          to_day: run.to_day,
          engine: run.engine,
          run_id: run.run_id,
        }),
        facts(mapped(run.counts, whole)),
        facts(mapped(run.timings, (seconds) => `${decimal(seconds, 1)} s`)),
      ),
    ),
    card(
      "Rejected rows",
      h(DataTable, { name: "rejects", path: "rejects", query, columns: REJECT_COLUMNS, above: facetPickers, empty }),
    ),
  ];
}

export const RunDetails = component([], () => {
  const request = useRequest(() => ["page/runs", { job: param("job"), run_id: param("run") }]);
  return () =>
    loaded(request, ({ rows }) => {
      const run = rows.find((each) => (each.state === "failed") === Boolean(param("failed")));
      return run ? draw(run) : note("There is no such run.");
    });
});
