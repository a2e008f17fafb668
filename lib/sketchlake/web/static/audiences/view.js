// The Audiences view: an expression that the user types or builds, with its count and its other tables.
import { component, h, onUnmounted, useWindowEvent, watchEffect } from "../shared/dom.js";
import { card } from "../shared/parts.js";
import { errorNote, loaded, note, outcomeOf, useAction, useRequest } from "../shared/requests.js";
import { param, replace, route } from "../shared/router.js";
import { audienceQuery, days, expression, showTree } from "./audience.js";
import { Builder } from "./builder.js";
import { CompletingInput } from "./completing-input.js";
import { countView, mistakeView, runningCount } from "./count.js";
import { dayFields, rangeProblem } from "./day-range.js";
import { textNode, withTerm } from "./model.js";
import { Questions } from "./questions.js";
import { SavedSegments } from "./saved-segments.js";
import { SegmentBrowser } from "./segment-browser.js";
import { Trend } from "./trend.js";

const POLL_MILLISECONDS = 60_000;

const Audience = component(["sketched"], (props) => {
  const isAsked = () => !rangeProblem(props.sketched);
  const request = useRequest(() => isAsked() && ["page/audience", audienceQuery()]);
  const dimensions = useRequest(() => isAsked() && ["page/dimensions", days()]);
  const editing = useAction();

  // The tree can be edited only while it matches the text on the screen.
  const canEdit = () => !editing.isBusy && Boolean(request.data?.tree) && request.data.expression === expression();
  const edit = (change) => canEdit() && editing.run(() => showTree(change(request.data.tree)));
  const addTerm = (word, { segment, dimension }) => edit((tree) => withTerm(tree, word, textNode(segment, dimension)));

  function onSettle(q) {
    editing.error = null;
    replace({ q });
  }

  function definition() {
    const { tree, mistake } = request.data ?? {};
    return card(
      null,
      h(CompletingInput, { label: "Expression", value: param("q"), placeholder: "all", onSettle }),

      mistake && mistakeView(mistake),
      tree && h(Builder, { tree, edit, isOff: !canEdit(), dimensions: dimensions.data ?? {} }),
      outcomeOf(editing),
      h("div.row", dayFields(props.sketched)),
      rangeProblem(props.sketched) && errorNote(rangeProblem(props.sketched)),
    );
  }

  return () => {
    const isCounted = Boolean(request.data?.count);
    // The other tables wait for the count, so that they are never requested for a wrong expression.
    const query = { ...days(), expression: request.data?.expression };
    return h(
      "div.sided.result-first",
      h(
        "div.stack",
        isAsked() && h(SegmentBrowser, { dimensions: dimensions.data ?? {}, addTerm, isOff: !canEdit() }),
        h(SavedSegments, { sketched: props.sketched, canSave: isCounted && canEdit(), addTerm }),
        isCounted && runningCount(request.data),
      ),
      h(
        "div.stack",
        definition(),
        loaded(
          request,
          (answer) =>
            answer.count && [
              card(null, countView(answer, query, props.sketched), h(Trend, { query })),
              h(Questions, { query, dimensions: dimensions.data ?? {} }),
            ],
        ),
      ),
    );
  };
});

export const AudiencesView = component([], () => {
  const sketched = useRequest(() => ["days"]);
  const timer = setInterval(sketched.reload, POLL_MILLISECONDS);
  onUnmounted(() => clearInterval(timer));
  useWindowEvent("focus", sketched.reload);

  // The URL gets both days, so that a link gives the same count after another day is sketched.
  watchEffect(() => {
    if (sketched.data?.length && !(param("from") && param("to")) && route.view === "audiences") {
      replace({ from: param("from") || sketched.data[0], to: param("to") || sketched.data.at(-1) });
    }
  });

  return () => {
    if (sketched.data?.length) {
      return param("from") && param("to") ? h(Audience, { sketched: sketched.data }) : null;
    }
    return loaded(sketched, () => note("No day is sketched yet. Run `sketchlake sketch`."));
  };
});
