// A text field that reports its value when the typing pauses, and never in the middle of a composed character.
import { component, h, isComposing, onUnmounted, ref, watch } from "./dom.js";

const PAUSE_MILLISECONDS = 250;

export const TextInput = component(["value", "onSettle", "lines"], (props) => {
  const draft = ref(props.value);
  let timer = null;

  function settle() {
    clearTimeout(timer);
    if (draft.value !== props.value) {
      props.onSettle(draft.value);
    }
  }

  function onInput(event) {
    draft.value = event.target.value;
    clearTimeout(timer);
    if (!isComposing(event)) {
      timer = setTimeout(settle, PAUSE_MILLISECONDS);
    }
  }

  watch(
    () => props.value,
    (value) => {
      draft.value = value;
    },
  );
  onUnmounted(() => clearTimeout(timer));

  return () =>
    h(props.lines ? "textarea" : "input", {
      value: draft.value,
      rows: props.lines,
      autocomplete: "off",
      spellcheck: false,
      onInput,
      onCompositionend: onInput,
      onChange: settle,
    });
});
