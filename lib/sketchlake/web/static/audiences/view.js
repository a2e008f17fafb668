// An audience: built by pointing or typed, with its count and all that can be asked about it.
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

  // A tree may be changed only while it is that of the text on the screen.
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
    // The other questions follow the count, so that none is asked of an expression with a mistake in it.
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

  // Both days go into the address, so that the count and its link hold when another day is sketched.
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
