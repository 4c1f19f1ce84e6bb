// Client-side behaviour of all pages. The Content-Security-Policy forbids inline scripts.
"use strict";

const on = (name, handler, options) => document.addEventListener(name, handler, options);
const getById = (id) => document.getElementById(id);
const getCsrfToken = () => document.querySelector("meta[name=csrf-token]").content;
const isPolling = (element) => /\bevery\b/.test(element.getAttribute("hx-trigger") ?? "");

// Failed requests are shown in the error toast, and never swapped into the page.

let failedElement = null;

function showErrorToast(element, text, needsLogin = false) {
  failedElement = element;
  getById("error-toast-text").textContent = text;
  getById("error-toast-login").hidden = !needsLogin;
  getById("error-toast-login").search = new URLSearchParams({ next: location.pathname + location.search });
  getById("error-toast").hidden = false;
}

on("htmx:configRequest", ({ detail }) => (detail.headers["X-CSRFToken"] = getCsrfToken()));

on("htmx:beforeSwap", ({ detail }) => {
  const { xhr, requestConfig } = detail;
  const type = xhr.getResponseHeader("Content-Type") ?? "";
  const formWithErrors = xhr.status === 422 && type.startsWith("text/html");
  if (xhr.status >= 400 && !formWithErrors) {
    const text = type.startsWith("text/plain") ? xhr.responseText : getById("error-toast").dataset.failed;
    return showErrorToast(requestConfig.elt, text, xhr.status === 401);
  }
  // A successful poll must not hide the error of another element's request.
  if (requestConfig.elt === failedElement || !isPolling(requestConfig.elt)) getById("error-toast").hidden = true;
  if (formWithErrors) Object.assign(detail, { shouldSwap: true, isError: false });
  preserveUserInput = requestConfig.verb === "get";
});

for (const name of ["htmx:sendError", "htmx:timeout"]) {
  on(name, ({ detail }) => showErrorToast(detail.elt, getById("error-toast").dataset.offline));
}

// Polling pauses while the tab is hidden, and refreshes when it becomes visible.

on("htmx:beforeRequest", (event) => {
  if (document.hidden && isPolling(event.detail.elt)) event.preventDefault();
});

on("visibilitychange", () => {
  if (document.hidden) return;
  for (const element of document.querySelectorAll("[hx-trigger*=every]")) {
    element.dispatchEvent(new Event("refresh"));
  }
});

// A GET swap preserves edited inputs and open <details> elements.

let preserveUserInput = true;
const editedInputs = new WeakSet();
on("input", ({ target }) => editedInputs.add(target));

Idiomorph.defaults.callbacks.beforeNodeMorphed = (node) => !(preserveUserInput && editedInputs.has(node));
Idiomorph.defaults.callbacks.beforeAttributeUpdated = (name, node) =>
  !(preserveUserInput && name === "open" && node.tagName === "DETAILS");

// Forms: confirmation, no double submit, and validation of a field when it changes.

on("submit", (event) => {
  const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
  if (event.target.ariaBusy === "true" || (question && !confirm(question))) {
    event.preventDefault();
    event.stopPropagation();
  }
}, { capture: true });

on("submit", ({ target: form, defaultPrevented }) => {
  if (defaultPrevented || form.getAttribute("method") !== "post") return;
  form.ariaBusy = "true";
  setTimeout(() => (form.ariaBusy = null), 8000); // a download does not navigate away
});

function showFieldError(input, message) {
  const errorElement = getById(`${input.id}-error`);
  if (!errorElement) return;
  errorElement.textContent = message;
  input.ariaInvalid = message ? "true" : null;
}

on("input", ({ target }) => showFieldError(target, ""));

on("change", async ({ target: input }) => {
  if (input.matches("[data-submit-on-change]")) return input.form.requestSubmit();
  const url = input.form?.dataset.validateUrl;
  if (!url || !input.matches("textarea, input:not([type=checkbox], [type=radio], [type=file])")) return;
  const { name, value } = input;
  const request = { method: "POST", headers: { "X-CSRFToken": getCsrfToken() }, body: new URLSearchParams({ name, value }) };
  const response = await fetch(url, request).catch(() => null); // submit validates it again
  if (response?.status === 200 && input.value === value) showFieldError(input, await response.text());
});

const focusFirstError = (container) => container.querySelector("[aria-invalid=true]")?.focus();
focusFirstError(document);
on("htmx:afterSettle", ({ target, detail }) => detail.xhr?.status === 422 && focusFirstError(target));

// Scroll each newly loaded tab strip to its selected tab, without scrolling the page.

on("htmx:load", ({ target }) => {
  for (const tab of target.querySelectorAll(":is(.tabs, .chips) [aria-current]")) {
    const strip = tab.parentElement;
    const offset = tab.getBoundingClientRect().left - strip.getBoundingClientRect().left;
    strip.scrollLeft += offset - (strip.clientWidth - tab.offsetWidth) / 2;
  }
});

// Copy, reveal-password, back and close buttons.

async function copyToClipboard(button) {
  const label = button.querySelector("span");
  const originalLabel = label.textContent;
  // The Clipboard API exists only in secure contexts (HTTPS or localhost).
  if (!navigator.clipboard) return prompt(originalLabel, button.dataset.copy);
  await navigator.clipboard.writeText(button.dataset.copy);
  if (originalLabel === button.dataset.copied) return;
  label.textContent = button.dataset.copied;
  setTimeout(() => (label.textContent = originalLabel), 2000);
}

function togglePasswordVisibility(button) {
  const hidden = button.ariaPressed !== "true";
  button.ariaPressed = hidden;
  button.previousElementSibling.type = hidden ? "text" : "password";
}

on("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.matches("[data-copy]")) copyToClipboard(button);
  if (button?.matches("[data-reveal]")) togglePasswordVisibility(button);
  if (button?.matches("[data-back]")) history.back();
  if (button?.matches("#error-toast-close")) getById("error-toast").hidden = true;
});

for (const input of document.querySelectorAll("input[name=browser_time_zone]")) {
  input.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
}

// Reload a page restored from the back/forward cache: it may be stale, or from before a logout.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
