// Row selection in `ui.data_table`, and its `ui.bulk_bar`. Uses `on` from app.js.
"use strict";

const getRowCheckboxes = (form) => [...form.elements].filter((input) => input.matches("[data-select-row]"));

function updateBulkBar(form) {
  const checkboxes = getRowCheckboxes(form);
  const selectedCount = checkboxes.filter((input) => input.checked).length;
  form.hidden = !selectedCount;
  form.querySelector("[data-selected-count]").textContent = selectedCount;
  for (const input of [...form.elements].filter((input) => input.matches("[data-select-all]"))) {
    input.checked = selectedCount > 0 && selectedCount === checkboxes.length;
    input.indeterminate = selectedCount > 0 && !input.checked;
  }
}

let lastClickedCheckbox = null;

on("click", ({ target, shiftKey }) => {
  if (!target.matches("[data-select-row], [data-select-all]")) return;
  let checkboxes = getRowCheckboxes(target.form);
  if (target.matches("[data-select-row]")) {
    // With Shift, the range since the previous click changes too.
    const anchor = shiftKey && checkboxes.includes(lastClickedCheckbox) ? lastClickedCheckbox : target;
    const indexes = [checkboxes.indexOf(anchor), checkboxes.indexOf(target)];
    checkboxes = checkboxes.slice(Math.min(...indexes), Math.max(...indexes) + 1);
    lastClickedCheckbox = target;
  }
  for (const input of checkboxes) {
    input.checked = target.checked;
    editedInputs.add(input); // preserves the selection when the table is polled
  }
  updateBulkBar(target.form);
});

// `reset` fires before the checkboxes are cleared.
on("reset", ({ target }) => target.matches("[data-bulk-bar]") && setTimeout(updateBulkBar, 0, target));

for (const name of ["htmx:load", "htmx:afterSettle"]) {
  on(name, () => document.querySelectorAll("[data-bulk-bar]").forEach(updateBulkBar));
}
