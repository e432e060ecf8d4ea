// The launch and restart forms: uploads with progress, one way of giving a file at a time, and the way back to them.
{
  const on = (name, listener) => document.addEventListener(name, listener);
  const isUpload = (element) => element.matches?.(".chooser [type=file]");

  function showUpload(input, isGoing) {
    const bar = input.closest(".chooser").querySelector("progress");
    bar.hidden = !isGoing;
    bar.removeAttribute("value");
    const isBusy = input.form.querySelector(".chooser progress:not([hidden])") !== null;
    input.form.querySelectorAll("button").forEach((button) => (button.disabled = isBusy));
  }

  on("htmx:beforeRequest", ({ target }) => isUpload(target) && showUpload(target, true));
  on("htmx:xhr:progress", ({ target, detail }) => {
    if (!isUpload(target) || !detail.total) return;
    const bar = target.closest(".chooser").querySelector("progress");
    // Once all is sent the server still has to store it, which takes a time that cannot be told.
    if (detail.loaded < detail.total) bar.value = detail.loaded / detail.total;
    else bar.removeAttribute("value");
  });
  on("htmx:afterRequest", ({ target, detail }) => {
    if (!isUpload(target)) return;
    showUpload(target, false);
    target.value = ""; // It is stored, and must not be sent again with the form.
    if (detail.successful) chosen(target);
  });

  function chosen(input) {
    const chooser = input.closest(".chooser");
    const path = chooser.querySelector("[list]");
    if (input === path) chooser.querySelectorAll("[type=radio]").forEach((radio) => (radio.checked = false));
    else if (path) path.value = "";
    chooser.querySelector(":scope > .invalid-feedback")?.remove();
  }
  on("input", ({ target }) => {
    target.classList.remove("is-invalid");
    if (target.matches(".chooser [type=radio], .chooser [list]")) chosen(target);
  });

  // The address holds the form's values, but for secrets, so that Back and a reload draw the form as it was left.
  const LONGEST_QUERY = 3500; // Servers refuse longer addresses.
  function remember({ target }) {
    const form = document.querySelector("#launch, #restart");
    const query = new URLSearchParams(location.search);
    const fields = form.querySelectorAll("input:checked, input:not([type=radio], [type=file], [type=hidden], [type=password]), select, textarea");
    for (const field of fields) {
      const isPath = field.name.endsWith(":path");
      const name = isPath ? field.name.slice(0, -":path".length) : field.name;
      const isEmptied = field === target || (!isPath && query.has(name));
      if (name.startsWith("_") || !(field.value || isEmptied)) continue;
      query.set(name, field.value);
      if (String(query).length > LONGEST_QUERY) query.delete(name);
    }
    history.replaceState(null, "", `?${query}`);
  }
  for (const name of ["change", "uploaded", "submit"]) on(name, remember);

  // A page that the browser has kept is a new form, and what it would do may have changed.
  addEventListener("pageshow", ({ persisted }) => {
    const key = document.querySelector("[name=_key]");
    if (key && persisted) key.value = crypto.getRandomValues(new Uint32Array(4)).join("-");
    setTimeout(() => htmx.trigger(document.body, "shown")); // By then the browser has put its own values back.
  });

  on("htmx:afterSwap", () => {
    for (const mark of document.querySelectorAll("[data-unfolds]")) document.getElementById(mark.dataset.unfolds).open = true;
  });
}
