// The queue of doubtful pairs and merges. Only the pair that is on the screen can be decided.
import { component, h, isComposing, shallowRef, useWindowEvent, watch } from "../shared/dom.js";
import { counted, whole } from "../shared/format.js";
import { button, card, selectField } from "../shared/parts.js";
import { errorNote, get, note, outcomeOf, post, useAction } from "../shared/requests.js";
import { param } from "../shared/router.js";
import { signed } from "../shared/settings.js";
import { undo } from "./decisions.js";
import { areaField, LATER, nameField } from "./links.js";
import { pairView } from "./pair.js";
import { session } from "./review-session.js";

const KINDS = [
  ["", "Pairs and merges"],
  ["pairs", "Pairs that were kept apart"],
  ["merges", "Merges"],
];

function whyNone(queue) {
  if (queue.skipped) {
    return `You have skipped ${counted(queue.skipped, "pair")}, and no other is free.`;
  }
  return queue.waiting
    ? "Other reviewers are looking at the records of all the pairs that are left."
    : `No pair needs review. ${LATER.replace("It", "Each decision")}`;
}

export const Review = component([], () => {
  const shown = shallowRef(null);
  const failure = shallowRef(null);
  const action = useAction();
  let latest = 0;

  // No pair is shown while the next one loads. So if loading fails, the user cannot decide on an old pair.
  async function showNext(wanted = null) {
    const own = ++latest;
    session.current = wanted;
    const isCurrent = () => own === latest;
    shown.value = shown.value && { ...shown.value, isOutdated: true };
    try {
      const queue = await post("page/review", {
        reviewer: session.reviewer,
        skipped: session.skipped,
        wanted,
        area: param("area"),
        kind: param("kind"),
      });
      const pair = queue.pair && (await get("page/pair", { a: queue.pair[0], b: queue.pair[1] }));
      if (isCurrent()) {
        session.current = queue.pair;
        shown.value = { queue, pair };
        failure.value = null;
      }
    } catch (error) {
      if (isCurrent()) {
        shown.value = null;
        failure.value = error.message;
      }
    }
  }

  const hasPair = () => Boolean(shown.value?.pair) && !shown.value.isOutdated;

  async function decide(choice, said) {
    const { queue, pair } = shown.value;
    const [a, b] = queue.pair;
    const { sequence } = await post("page/decisions", signed({ action: choice, a, b }));
    const names = pair.records.map((record) => record.name).join(" and ");
    if (sequence) {
      session.decided.push({ sequence, pair: queue.pair, label: `${choice} of ${names}` });
    }
    await showNext();
    return sequence ? `${said}: ${names}.` : `Someone else had already decided the same on ${names}.`;
  }

  async function undoLast() {
    const last = session.decided.at(-1);
    const said = await undo([last.sequence]);
    session.decided.pop();
    await showNext(last.pair);
    return said;
  }

  function skip() {
    session.skipped.push(shown.value.queue.pair);
    return showNext();
  }

  const keys = {
    b: { label: "Bind: same shop", isOn: hasPair, run: () => decide("bind", "Bound") },
    u: { label: "Unbind: different", isOn: hasPair, run: () => decide("unbind", "Unbound") },
    j: { label: "Skip", isOn: hasPair, run: skip },
    k: { label: "Back", isOn: () => session.skipped.length > 0, run: () => showNext(session.skipped.pop()) },
    z: { label: "Undo", isOn: () => session.decided.length > 0, run: undoLast },
  };

  useWindowEvent("keydown", (event) => {
    const isTyping = isComposing(event) || event.target.matches("input, textarea, select");
    const key = keys[event.key.toLowerCase()];
    if (key?.isOn?.() && !(isTyping || event.ctrlKey || event.metaKey || event.altKey || event.repeat)) {
      action.run(key.run);
    }
  });
  watch([() => param("area"), () => param("kind")], () => showNext(session.current), { immediate: true });

  function keyButton([letter, { label, isOn, run }]) {
    // A clicked button gives up the focus, or else Space would press it again for the next pair.
    const press = (event) => {
      event.currentTarget.blur();
      if (event.detail < 2) {
        action.run(run);
      }
    };
    return button([h("kbd", letter.toUpperCase()), label], press, {
      disabled: action.isBusy || !isOn(),
      class: { primary: letter === "b" },
    });
  }

  function showSkipped() {
    session.skipped = [];
    showNext();
  }

  function content() {
    if (failure.value) {
      return errorNote(failure.value, () => showNext(session.current));
    }
    if (!shown.value) {
      return h("p.detail", "Loading…");
    }
    const { queue, pair } = shown.value;
    if (!pair) {
      return [note(whyNone(queue)), queue.waiting > 0 && h("p", button("Start again", showSkipped))];
    }
    const question = pair.match ? "These were merged. Are they one shop?" : "These were kept apart. Are they one shop?";
    return [
      h(
        "div.row.spread",
        h("h2", question),
        h("span.detail.total", `${whole(queue.waiting)}${queue.has_more ? " or more" : ""} to review`),
      ),
      pairView(pair),
    ];
  }

  return () =>
    card(
      null,
      h("div.row", selectField("Show", "kind", KINDS), areaField(), nameField()),
      h(
        "div.stack",
        { "aria-busy": action.isBusy || (shown.value ? Boolean(shown.value.isOutdated) : !failure.value) },
        content(),
      ),
      h(
        "div.stack.answers",
        h("div.row", Object.entries(keys).map(keyButton)),
        outcomeOf(action),
        session.decided.length > 0 && h("p.detail", `Undo withdraws your ${session.decided.at(-1).label}.`),
      ),
    );
});
