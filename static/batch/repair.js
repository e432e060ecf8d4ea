// Choosing skipped records, editing their cells in place, and the dialog of an action on them.
{
  const on = (name, listener) => document.addEventListener(name, listener);
  const all = (selector) => [...document.querySelectorAll(selector)];

  // The ticks of a list last across its pages, until an action is done. An address has room for only so many.
  const MOST_CHOSEN = 300;
  const byId = (id) => document.getElementById(id);
  function chosenIds() {
    const [list, ids] = JSON.parse(sessionStorage.getItem("chosen")) ?? [];
    return new Set(list === byId("records")?.dataset.list ? ids : []);
  }
  function choose(ids) {
    sessionStorage.setItem("chosen", JSON.stringify([byId("records")?.dataset.list, [...ids].slice(0, MOST_CHOSEN)]));
    showChoice();
  }
  function showChoice() {
    if (!byId("chosen")) return;
    const ids = chosenIds();
    const listed = [...ids].join(".");
    Object.assign(byId("chosen"), { value: listed, disabled: !ids.size });
    byId("choose-none").hidden = !ids.size;
    for (const box of all(".pick")) {
      box.checked = ids.has(box.value);
      box.disabled = !box.checked && ids.size === MOST_CHOSEN;
      box.title = box.disabled ? `At most ${MOST_CHOSEN} can be ticked. For more, use a filter.` : "";
    }
    for (const label of all("[data-chosen]")) label.textContent = ids.size ? `${ids.size} chosen` : label.dataset.chosen;
    for (const link of all("[data-takes-chosen]")) {
      const url = new URL(link.href);
      if (ids.size) url.searchParams.set("id", listed);
      else url.searchParams.delete("id");
      link.href = url;
    }
    const here = all(".pick:checked").length;
    const checked = here > 0 && here === all(".pick").length;
    Object.assign(byId("choose-all") ?? {}, { checked, indeterminate: here > 0 && !checked });
  }
  on("change", ({ target }) => {
    if (!target.matches("#choose-all, .pick")) return;
    const ids = chosenIds();
    for (const box of target.matches(".pick") ? [target] : all(".pick")) ids[target.checked ? "add" : "delete"](box.value);
    choose(ids);
  });
  on("click", ({ target }) => target.id === "choose-none" && choose([]));
  on("htmx:beforeOnLoad", ({ target, detail }) => {
    if (target.closest("#action") && detail.xhr.getResponseHeader("HX-Redirect")) choose([]);
  });
  on("htmx:afterSettle", showChoice);
  addEventListener("pageshow", showChoice);

  on("htmx:beforeRequest", (event) => {
    if (event.target.matches("[data-live]") && document.querySelector(".editor")) event.preventDefault();
  });

  const UNSAVED = ".editor .unsaved:not([hidden])";

  function cancel(cell) {
    const hadFocus = cell.contains(document.activeElement);
    cell.querySelector(".editor").dataset.done = true;
    cell.innerHTML = cell.querySelector("template").innerHTML;
    htmx.process(cell);
    if (hadFocus) cell.querySelector("button")?.focus();
  }

  function leave(field) {
    if (field.form.dataset.done) return;
    const isUntouched = field.value === field.defaultValue.replace(/\r\n?/g, "\n");
    if (isUntouched && !field.form.querySelector(UNSAVED)) return cancel(field.closest("td"));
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
  on("click", ({ target }) => {
    if (target.matches("[data-saves]")) leave(target.form.querySelector("textarea"));
    if (target.matches("[data-discards]")) cancel(target.closest("td"));
  });
  // A verdict is on one text. If the next one's never arrives, the last must not stand for it.
  on("input", ({ target }) => {
    if (!target.matches(".editor textarea")) return;
    htmx.trigger(target, "htmx:abort");
    target.form.querySelector(".verdict").textContent = "Enter saves, Esc cancels.";
  });
  on("focusout", ({ target }) => {
    // The window itself loses focus when the operator looks something up in another one.
    if (!target.matches(".editor textarea") || !document.hasFocus()) return;
    if (!target.form.querySelector(UNSAVED)) leave(target);
  });
  on("htmx:afterRequest", ({ target, detail }) => {
    if (!target.matches?.(".editor") || detail.successful) return;
    delete target.dataset.done;
    // With no answer, it may have been saved all the same. To save it again does no harm.
    target.querySelector(".unsaved > span").textContent = "Not saved, as far as is known.";
    target.querySelector(".unsaved").hidden = false;
  });
  addEventListener("beforeunload", (event) => document.querySelector(UNSAVED) && event.preventDefault());

  // An action waits for a cell that is still being saved, so that it counts and replays what the operator sees.
  on("htmx:confirm", (event) => {
    const isSaving = () => document.querySelector(".editor[data-done]");
    if (event.detail.target?.id !== "action" || !document.querySelector(".editor")) return;
    event.preventDefault();
    const timer = setInterval(() => {
      if (isSaving()) return;
      clearInterval(timer);
      const unsaved = document.querySelector(".editor textarea");
      if (unsaved) unsaved.focus();
      else event.detail.issueRequest();
    }, 30);
  });

  on("htmx:afterSettle", ({ detail: { target } }) => {
    if (target.id === "action") {
      if (!target.open) target.showModal();
      if (target.querySelector("[autofocus]")) target.querySelector("[autofocus]").focus();
      else if (!target.querySelector("select:focus, input:focus")) target.querySelector("[data-closes]").focus();
    } else if (target.matches("td")) {
      const field = target.querySelector("textarea");
      if (field) field.focus(), field.select();
      else if (document.activeElement === document.body) target.querySelector("button")?.focus();
    }
  });
}
