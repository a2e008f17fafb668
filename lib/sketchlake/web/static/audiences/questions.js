// The tables beside the count. Only the open table is requested from the server.
import { column, DataTable, numberColumn } from "../shared/data-table.js";
import { component, h } from "../shared/dom.js";
import { decimal, heading, interval, percent, users, whole } from "../shared/format.js";
import { card, selectField, shareBar, tabs } from "../shared/parts.js";
import { link, param } from "../shared/router.js";
import { cohorts } from "./cohorts.js";
import { reach } from "./reach.js";
import { segmentLink } from "./segment-browser.js";

const TITLES = {
  breakdown: "Break-down",
  cohorts: "Cohorts",
  reach: "Reach",
  overlaps: "Overlaps",
  profile: "Profile",
};

function cutNote({ is_cut: isCut, total }) {
  return isCut && h("p.detail", `These are the first ${whole(total)}. The command lists more with --limit.`);
}

function breakdown(query, dimensions) {
  const names = Object.keys(dimensions);
  const first =
    param("by") ||
    names
      .toSorted((one, other) => (dimensions[one] < 2) - (dimensions[other] < 2) || dimensions[one] - dimensions[other])
      .find((name) => name !== "cluster");
  const second = param("and_by") === first ? "" : param("and_by");
  const by = [first, second].filter(Boolean);
  const columns = ({ rows }) => [
    ...Object.keys(rows[0])
      .slice(0, Object.keys(rows[0]).indexOf("users"))
      .map((name) => column(heading(name), name, "breaking")),
    numberColumn("Users", users),
    rows.some((row) => !row.exact) && numberColumn("95% interval", (row) => !row.exact && interval(row)),
    column("Share of the audience", (row) => shareBar(row.share), "number"),
  ];
  return [
    h(
      "div.row",
      selectField("By", "by", names, first),
      selectField("And by", "and_by", [["", "Nothing"], ...names.filter((name) => name !== first)], second),
    ),
    first &&
      h(DataTable, {
        name: "breakdown",
        path: "breakdown",
        query: { ...query, by },
        size: 10,
        columns,
        empty: "The audience has no users with any value of it.",
      }),
  ];
}

function overlaps(query) {
  const shared = (row) =>
    users({ users: row.users_both, low: row.users_both_low, high: row.users_both_high, exact: row.exact });
  const columns = [
    column("Segment", (row) => segmentLink(row.segment), "breaking"),
    numberColumn("Shared users", shared),
    numberColumn("Its users", "users"),
    numberColumn("Jaccard", (row) => percent(row.jaccard)),
    numberColumn("Lift", (row) => decimal(row.lift)),
  ];
  return h(DataTable, {
    name: "overlaps",
    path: "overlaps",
    query,
    size: 10,
    columns,
    above: cutNote,
    empty: "No segment shares a user with this audience.",
  });
}

function profile(query) {
  const columns = [
    column("Segment", (row) => segmentLink(row.segment), "breaking"),
    numberColumn("Users", (row) => `${row.exact ? "" : "≈ "}${whole(row.users)}`),
    column("Share of the audience", (row) => shareBar(row.share), "number"),
    numberColumn("Lift", (row) => `${decimal(row.lift)}×`),
  ];
  return h(DataTable, {
    name: "profile",
    path: "profile",
    query,
    size: 10,
    columns,
    above: cutNote,
    empty: "No segment is commoner in this audience than among everyone.",
  });
}

const QUESTIONS = { breakdown, cohorts, reach, overlaps, profile };

export const Questions = component(["query", "dimensions"], (props) => () => {
  const shown = Object.hasOwn(QUESTIONS, param("show")) ? param("show") : "breakdown";
  return card(
    null,
    tabs(TITLES, shown, (show) => link({ show })),
    h(
      "div.stack",
      { key: shown, role: "region", "aria-label": TITLES[shown] },
      QUESTIONS[shown](props.query, props.dimensions),
    ),
  );
});
