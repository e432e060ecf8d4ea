// The launch and restart forms: uploads with progress, and one way of giving a file at a time.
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

  on("htmx:afterSwap", () => {
    for (const mark of document.querySelectorAll("[data-unfolds]")) document.getElementById(mark.dataset.unfolds).open = true;
  });
}
