// A field for an expression or a term. It suggests completions for the word at the cursor.
import { component, h, isComposing, onMounted, onUnmounted, ref, useId, watch } from "../shared/dom.js";
import { useRequest } from "../shared/requests.js";
import { days } from "./audience.js";

const PAUSE_MILLISECONDS = 300;
const LAST_WORD = /[^\s()"]*:"[^"]*$|[^\s()]*$/;

// With `onSettle`, it reports the text whenever the typing pauses.
// With `onChoose`, the field takes one term, and reports it when the user picks a suggestion or presses Enter.
export const CompletingInput = component(
  ["label", "value", "placeholder", "onSettle", "onChoose", "onCancel", "takesFocus"],
  (props) => {
    const id = useId();
    const input = ref(null);
    const draft = ref(props.value ?? "");
    const word = ref(null);
    const active = ref(-1);
    const request = useRequest(
      () => word.value !== null && ["page/completions", { typed: word.value, keywords: !props.onChoose, ...days() }],
    );
    const options = () => (word.value === null ? [] : (request.data ?? []).filter((option) => option !== word.value));
    let timer = null;

    function settle() {
      clearTimeout(timer);
      if (draft.value !== props.value) {
        props.onSettle?.(draft.value);
      }
    }

    function offer() {
      const typed = draft.value.slice(0, input.value.selectionStart).match(LAST_WORD)[0];
      word.value = props.onChoose ? draft.value : typed || null;
      active.value = -1;
    }

    function onInput(event) {
      draft.value = event.target.value;
      clearTimeout(timer);
      if (!isComposing(event)) {
        offer();
        timer = setTimeout(settle, PAUSE_MILLISECONDS);
      }
    }

    function choose(option) {
      word.value = null;
      if (props.onChoose) {
        draft.value = "";
        props.onChoose(option);
        return;
      }
      const cursor = input.value.selectionStart;
      const start = draft.value.slice(0, cursor).search(LAST_WORD);
      const end = cursor + draft.value.slice(cursor).search(/[\s()]|$/);
      input.value.setRangeText(option, start, end, "end");
      draft.value = input.value.value;
      settle();
    }

    function enter() {
      const option = request.isLoading ? undefined : options()[active.value];
      if (option || (props.onChoose && draft.value.trim())) {
        choose(option ?? draft.value);
      }
      close();
    }

    function close() {
      word.value = null;
      settle();
    }

    function move(step) {
      active.value = Math.max(-1, Math.min(active.value + step, options().length - 1));
    }

    const keys = {
      ArrowDown: () => move(1),
      ArrowUp: () => move(-1),
      Enter: enter,
      Escape: () => (props.onCancel ?? close)(),
    };

    function onKeydown(event) {
      if (keys[event.key] && !isComposing(event)) {
        event.preventDefault();
        keys[event.key]();
      }
    }

    watch(
      () => props.value,
      (value) => {
        draft.value = value;
      },
    );
    onMounted(() => props.takesFocus && input.value.focus());
    onUnmounted(() => clearTimeout(timer));

    function optionView(option, place) {
      // The field keeps the focus, since losing it would close the list before the click.
      const onMousedown = (event) => event.preventDefault();
      return h(
        "li",
        {
          id: `${id}-${place}`,
          role: "option",
          "aria-selected": place === active.value,
          onMousedown,
          onClick: () => choose(option),
        },
        option,
      );
    }

    return () =>
      h(
        "div.field.completing",
        h("span", { id: `${id}-label` }, props.label),
        h("input.wide", {
          ref: input,
          value: draft.value,
          placeholder: props.placeholder,
          autocomplete: "off",
          autocapitalize: "off",
          spellcheck: false,
          role: "combobox",
          "aria-labelledby": `${id}-label`,
          "aria-controls": id,
          "aria-expanded": options().length > 0,
          "aria-activedescendant": active.value < 0 ? null : `${id}-${active.value}`,
          onInput,
          onCompositionend: onInput,
          onKeydown,
          onFocus: () => props.onChoose && offer(),
          onBlur: close,
        }),
        options().length > 0 && h("ul", { id, role: "listbox" }, options().map(optionView)),
      );
  },
);
