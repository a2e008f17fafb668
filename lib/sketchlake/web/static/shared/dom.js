// Vue, with render functions in place of templates. Templates need `eval`, which the page's security policy forbids.
export const {
  computed,
  createApp,
  onMounted,
  onUnmounted,
  reactive,
  ref,
  shallowReactive,
  shallowRef,
  useId,
  watch,
  watchEffect,
} = Vue;

function isAttributes(value) {
  return value?.constructor === Object && !Vue.isVNode(value);
}

// Takes `h("p.note", { role: "status" }, ...children)` or `h(Component, props)`. Strings always stay text.
export function h(kind, ...rest) {
  if (typeof kind !== "string") {
    return Vue.h(kind, ...rest);
  }
  const [tag, ...classes] = kind.split(".");
  const attributes = isAttributes(rest[0]) ? rest.shift() : {};
  // A missing child still takes a position, so that the children after it keep their state.
  const children = rest.map((child) => (child === "" ? null : child));
  return Vue.h(tag, { ...attributes, class: [classes, attributes.class] }, children);
}

// `setup` runs once, and returns the function that draws the component.
export function component(props, setup) {
  return { props, setup };
}

export function useWindowEvent(name, listener) {
  addEventListener(name, listener);
  onUnmounted(() => removeEventListener(name, listener));
}

// An input method (IME) sends key events while it composes text. The page must ignore those events.
export function isComposing(event) {
  return event.isComposing || event.keyCode === 229;
}
