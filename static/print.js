// Opens the print dialog from a button with `data-print`.
document.addEventListener("click", ({ target }) => target.closest("[data-print]") && print());
