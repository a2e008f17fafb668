// Sends requests to the server, and shows whether an answer is loading or has failed.
import { h, ref, shallowReactive, watch } from "./dom.js";
import { withValues } from "./router.js";

const changes = ref(0);

export function apiAddress(path, values = {}) {
  return `api/${path}?${withValues(values)}`;
}

async function answerOf(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("The server did not answer. Check that `sketchlake serve` is running.");
  });
  if (response.ok) {
    return response.json();
  }
  const body = await response.json().catch(() => ({}));
  const invalid = body.detail?.[0]?.loc && `${body.detail[0].loc.at(-1)}: ${body.detail[0].msg}.`;
  throw new Error(body.error ?? invalid ?? `The server failed with status ${response.status}. Its log has the cause.`);
}

export function get(path, values) {
  return answerOf(apiAddress(path, values));
}

export function post(path, body, values = {}) {
  const isFile = body instanceof Blob;
  return answerOf(apiAddress(path, values), {
    method: "POST",
    headers: { "Content-Type": isFile ? "application/octet-stream" : "application/json" },
    body: isFile ? body : JSON.stringify(body),
  });
}

// After something was stored, any answer on the page may be out of date.
export function refreshAll() {
  changes.value += 1;
}

// Sends a new request whenever `[path, values]` changes. Only the answer to the latest request is kept.
export function useRequest(describe) {
  const attempts = ref(0);
  const request = shallowReactive({
    data: null,
    error: null,
    isLoading: false,
    reload: () => {
      attempts.value += 1;
    },
  });

  async function load([address], _, onOutdated) {
    const controller = new AbortController();
    onOutdated(() => controller.abort());
    request.isLoading = Boolean(address);
    const outcome = { data: null, error: null, isLoading: false };
    try {
      outcome.data = address ? await answerOf(address, { signal: controller.signal }) : null;
    } catch (error) {
      outcome.error = error.message;
    }
    if (!controller.signal.aborted) {
      Object.assign(request, outcome);
    }
  }

  watch([() => describe() && apiAddress(...describe()), attempts, changes], load, { immediate: true });
  return request;
}

// Runs one change at a time, and keeps its result message or its error.
export function useAction() {
  const action = shallowReactive({ isBusy: false, said: null, error: null, run });

  async function run(change) {
    if (action.isBusy) {
      return;
    }
    Object.assign(action, { isBusy: true, said: null, error: null });
    try {
      action.said = await change();
    } catch (error) {
      action.error = error.message;
    }
    action.isBusy = false;
  }

  return action;
}

// Messages put commands between backticks.
export function withCode(text) {
  return text.split("`").map((part, place) => (place % 2 ? h("code", part) : part));
}

export function note(text) {
  return h("p.note", withCode(text));
}

export function errorNote(text, retry = undefined) {
  return h(
    "div.note.error",
    { role: "alert" },
    h("p", withCode(text)),
    retry && h("button", { type: "button", onClick: retry }, "Try again"),
  );
}

export function outcomeOf(action) {
  return action.error
    ? errorNote(action.error)
    : action.said && h("p.note.done", { role: "status" }, withCode(action.said));
}

// The previous answer stays visible, but dimmed, until the next one arrives.
export function loaded(request, draw) {
  let content = request.isLoading && h("p.detail", "Loading…");
  if (request.error && !request.isLoading) {
    content = errorNote(request.error, request.reload);
  } else if (request.data !== null) {
    content = draw(request.data);
  }
  return h("div.stack", { "aria-busy": request.isLoading }, content);
}
