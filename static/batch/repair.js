// Choosing skipped records, editing their cells in place, and the dialog of an action on them.
{
  const on = (name, listener) => document.addEventListener(name, listener);
  const all = (selector) => [...document.querySelectorAll(selector)];

  function showChoice() {
    const chosen = all(".pick:checked").length;
    for (const label of all("[data-chosen]")) label.textContent = chosen ? `${chosen} chosen` : label.dataset.chosen;
    const every = document.getElementById("choose-all");
    if (!every) return;
    every.checked = chosen > 0 && chosen === all(".pick").length;
    every.indeterminate = chosen > 0 && !every.checked;
  }
  on("change", ({ target }) => {
    if (target.id === "choose-all") for (const box of all(".pick")) box.checked = target.checked;
    if (target.matches("#choose-all, .pick")) showChoice();
  });
  addEventListener("pageshow", showChoice);

  // A cell's own content waits here while its editor is open.
  const resting = new WeakMap();
  on("htmx:beforeSwap", ({ detail: { target, requestConfig } }) => {
    if (requestConfig.elt.matches("button.value")) resting.set(target, target.innerHTML);
  });
  on("htmx:beforeRequest", (event) => {
    if (event.target.matches("[data-live]") && document.querySelector(".editor")) event.preventDefault();
  });

  function cancel(cell) {
    const hadFocus = cell.contains(document.activeElement);
    cell.querySelector(".editor").dataset.done = true;
    cell.innerHTML = resting.get(cell);
    htmx.process(cell);
    if (hadFocus) cell.querySelector("button").focus();
  }

  function leave(field) {
    if (field.form.dataset.done) return;
    const isUntouched = field.value === field.defaultValue.replace(/\r\n?/g, "\n");
    if (isUntouched && !field.form.querySelector("[data-refused]")) return cancel(field.closest("td"));
    field.form.dataset.done = true;
    field.form.requestSubmit();
  }

  on("keydown", (event) => {
    const field = event.target;
    if (!field.matches(".editor textarea") || event.isComposing) return;
    if (event.key === "Escape") cancel(field.closest("td"));
    if (event.key === "Enter" && !event.shiftKey) {
      event.preventDefault();
      leave(field);
    }
  });
  on("focusout", ({ target }) => {
    // The window itself loses focus when the operator looks something up in another one.
    if (!target.matches(".editor textarea") || !document.hasFocus()) return;
    if (!target.form.querySelector("[data-refused]")) leave(target);
  });
  on("htmx:afterRequest", ({ target, detail }) => {
    if (target.matches?.(".editor") && !detail.successful) delete target.dataset.done;
  });

  // An action waits for a cell that is still being saved, so that it counts and replays what the operator sees.
  on("htmx:confirm", (event) => {
    const isSaving = () => document.querySelector(".editor[data-done]");
    if (event.detail.target?.id !== "action" || !isSaving()) return;
    event.preventDefault();
    const timer = setInterval(() => {
      if (isSaving()) return;
      clearInterval(timer);
      if (!document.querySelector(".editor")) event.detail.issueRequest();
    }, 30);
  });

  on("htmx:afterSettle", ({ detail: { target } }) => {
    if (target.id === "action") {
      if (!target.open) target.showModal();
      (target.querySelector("[autofocus]") ?? target.querySelector("[data-closes]")).focus();
    } else if (target.matches("td")) {
      const field = target.querySelector("textarea");
      if (field) field.focus(), field.select();
      else if (document.activeElement === document.body) target.querySelector("button")?.focus();
    }
  });
}
