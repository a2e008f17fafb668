// Every list on the page: its rows, its total, its pages and its downloads.
import { component, h } from "./dom.js";
import { plain, whole } from "./format.js";
import { apiAddress, loaded, note, useRequest } from "./requests.js";
import { pageLink, pageOf } from "./router.js";

const MOST_WORKBOOK_ROWS = 100_000;

// `cell` is the name of a row's value, or a function that draws the row's cell.
export function column(title, cell, kind = "") {
  return { title, kind, draw: typeof cell === "string" ? (row) => plain(row[cell]) : cell };
}

export function numberColumn(title, cell) {
  return column(title, typeof cell === "string" ? (row) => whole(row[cell]) : cell, "number");
}

// With many columns, a narrow screen shows each row as a block, in which each cell has its title beside it.
// A grid of cells scrolls instead.
export function table(columns, rows) {
  const shown = columns.filter(Boolean);
  const cells = (row) => shown.map(({ title, kind, draw }) => h("td", { class: kind, "data-title": title }, draw(row)));
  return h(
    "div.scroll",
    h(
      "table",
      { class: { stacked: shown.length > 3 && !shown.some(({ kind }) => kind === "cell") } },
      h(
        "thead",
        h(
          "tr",
          shown.map(({ title, kind }) => h("th", { class: kind, scope: "col" }, title)),
        ),
      ),
      h(
        "tbody",
        rows.map((row) => h("tr", cells(row))),
      ),
    ),
  );
}

export function downloads(path, query, total) {
  const download = (format, label) => h("a", { href: apiAddress(path, { ...query, format }), download: "" }, label);
  return h("span.row", "Download", download("csv", "CSV"), total <= MOST_WORKBOOK_ROWS && download("xlsx", "Excel"));
}

function pager(name, size, { start, total, rows }) {
  const page = start / size + 1;
  const pages = Math.ceil(total / size);
  const step = (label, sign, target) =>
    target === page || target < 1 || target > pages
      ? h("span.step", { "aria-hidden": true }, sign)
      : h("a.step", { href: pageLink(name, target), "aria-label": label }, sign);
  const position = h(
    "span.total",
    pages > 1 ? `${whole(start + 1)}–${whole(start + rows.length)} of ${whole(total)}` : `${whole(total)} in all`,
  );
  if (pages === 1) {
    return position;
  }
  return h(
    "span.row.pager",
    step("First page", "«", 1),
    step("Previous page", "‹", page - 1),
    position,
    step("Next page", "›", page + 1),
    step("Last page", "»", pages),
  );
}

// `name` distinguishes this list's page number from those of other lists in the URL.
// `columns` and `empty` may be functions of the answer, and `above` draws whatever else the answer holds.
export const DataTable = component(["name", "path", "query", "size", "columns", "empty", "above"], (props) => {
  const size = props.size ?? 20;
  const request = useRequest(() => [`page/${props.path}`, { ...props.query, size, page: pageOf(props.name) }]);

  function draw(answer) {
    const given = (value) => (typeof value === "function" ? value(answer) : value);
    if (!answer.total) {
      return [props.above?.(answer), note(given(props.empty))];
    }
    return [
      props.above?.(answer),
      table(given(props.columns), answer.rows),
      h(
        "div.row.spread.detail",
        pager(props.name, size, answer),
        downloads(`page/${props.path}`, props.query, answer.total),
      ),
    ];
  }

  return () => loaded(request, draw);
});
