// The number of users, or the mistake in the expression.
import { downloads } from "../shared/data-table.js";
import { h } from "../shared/dom.js";
import { interval, whole } from "../shared/format.js";
import { button, command, marked, tag } from "../shared/parts.js";
import { withCode } from "../shared/requests.js";
import { link } from "../shared/router.js";

export function countView({ count, export: exportCommand }, query, sketched) {
  const latest = sketched.at(-1);
  return [
    h(
      "div.row.spread",
      h(
        "p.row.figure",
        h("output", whole(count.users)),
        "users",
        count.exact ? tag("exact", "good") : tag(`estimate, 95%: ${interval(count)}`, "doubt"),
      ),
      h("span.detail", downloads("page/count", query, 1)),
    ),
    count.warnings.map((warning) => h("p.note.warning", withCode(warning))),
    latest > query.to &&
      h("p.detail", "Later days are sketched. ", h("a", { href: link({ to: latest }) }, `Count up to ${latest}`)),
    h("details", h("summary", "Export the members"), command(exportCommand)),
  ];
}

// On a narrow screen the segments are far below the count, so this shows what a tap on one of them did.
export function runningCount({ count, expression }) {
  return button([h("b", `${whole(count.users)} users`), ` · ${expression}`], () => scrollTo(0, 0), {
    class: "running-count",
  });
}

export function mistakeView({ problem, place, corrected }) {
  return h(
    "div.note.error",
    { role: "alert" },
    h(
      "div",
      h("p", withCode(problem)),
      place && h("p", h("code.place-of-mistake", marked(place))),
      corrected && h("p", "Use ", h("a", { href: link({ q: corrected }) }, corrected)),
    ),
  );
}
