// Each table's age, the last runs, and what they rejected.
import { api, card, h, loaded, number, table } from "./ui.js";

function ago(seconds) {
  const [unit, length] = [["day", 86400], ["hour", 3600], ["minute", 60]].find(([, each]) => seconds >= each) ?? ["second", 1];
  return new Intl.RelativeTimeFormat("en").format(-Math.floor(seconds / length), unit);
}

const NO_RUN = "No job has run yet. Start with `sketchlake run`.";

export default function runs() {
  return h("div.halves",
    card("Tables", loaded(async () => table(await api("tables"), [
      ["Table", (row) => row.table], ["Rows", (row) => number(row.rows), 1], ["Written", (row) => ago(row.age_seconds), 1],
    ], NO_RUN))),
    h("div.stack",
      card("Rejects", loaded(async () => table(await api("rejects"), [
        ["Job", (row) => `${row.job} · ${row.source}${row.run_failed ? " (failed run)" : ""}`], ["Reason", (row) => [row.reason, h("div", h("code", row.example.slice(0, 160)))]],
        ["Rows", (row) => number(row.rows), 1],
      ], "No row was rejected."))),
      card("Failed runs", loaded(async () => table(await api("failed-runs"), [
        ["Job", (row) => row.job], ["Error", (row) => row.message],
        ["Failed", (row) => ago(Math.max(0, Date.now() - new Date(row.failed_at)) / 1000), 1],
      ], "No run has failed."))),
      card("Runs", loaded(async () => table(await api("runs"), [
        ["Job", (row) => row.job], ["Rows read", (row) => (row.counts.read == null ? "" : number(row.counts.read)), 1],
        ["Took", (row) => `${row.seconds.toFixed(1)} s`, 1], ["Finished", (row) => ago(Math.max(0, Date.now() - new Date(row.finished_at)) / 1000), 1],
      ], NO_RUN)))));
}
