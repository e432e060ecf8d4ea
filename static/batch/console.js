// What every page shares. Templates ask for it by attribute:
//   data-confirm="Question?"  on a submit button: ask first. hx-confirm uses the same dialog.
//   data-opens="id"           on a button: open that <dialog>. data-closes, inside it, closes it.
//   data-live                 on an element that polls: it rests while the tab is hidden or the user works inside it.
//   data-ago                  on a <time>: keep it current.
// A form that posts is sent once, however often it is clicked.
{
  const on = (name, listener) => document.addEventListener(name, listener);

  function ask(question, answer) {
    const dialog = document.getElementById("confirm");
    dialog.querySelector("p").textContent = question;
    dialog.querySelector("[value=yes]").textContent = answer?.trim().replace(/…$/, "") || "Go on";
    dialog.returnValue = "";
    dialog.showModal();
    return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
  }

  let confirmed = null;
  on("click", async (event) => {
    const opener = event.target.closest("[data-opens]");
    if (opener) {
      event.preventDefault();
      document.getElementById(opener.dataset.opens).showModal();
    }
    event.target.closest("[data-closes]")?.closest("dialog").close();

    const button = event.target.closest("[data-confirm]");
    if (!button || button === confirmed) return;
    event.preventDefault();
    if (await ask(button.dataset.confirm, button.textContent)) {
      confirmed = button;
      button.click();
      confirmed = null;
    }
  });

  on("htmx:confirm", async (event) => {
    if (!event.detail.question) return;
    event.preventDefault();
    const button = event.detail.triggeringEvent?.submitter ?? event.target.closest("button");
    if (await ask(event.detail.question, button?.textContent)) event.detail.issueRequest(true);
  });

  on("submit", (event) => {
    const form = event.target;
    if (event.defaultPrevented || form.getAttribute("method") !== "post") return;
    if (form.matches(".sending")) event.preventDefault();
    form.classList.add("sending");
  });
  addEventListener("pageshow", () => document.querySelectorAll(".sending").forEach((form) => form.classList.remove("sending")));

  function isInUse(element) {
    const selection = getSelection();
    return (
      (!selection.isCollapsed && selection.containsNode(element, true)) ||
      document.querySelector("dialog[open], .sending") ||
      element.querySelector("input:focus, select:focus, textarea:focus, input:checked")
    );
  }
  for (const name of ["htmx:beforeRequest", "htmx:beforeSwap"]) {
    on(name, (event) => {
      const element = event.detail.requestConfig.elt;
      if (element.matches("[data-live]") && (document.hidden || isInUse(element))) event.preventDefault();
    });
  }
  // What the user unfolded stays unfolded when a live fragment is drawn again.
  Idiomorph.defaults.callbacks.beforeAttributeUpdated = (name, element) => !(name === "open" && element.matches("details"));

  const trouble = document.getElementById("trouble");
  on("htmx:afterRequest", ({ detail: { xhr, requestConfig } }) => {
    const isPoll = requestConfig.elt.matches("[data-live]");
    if (xhr.status < 400) {
      if (xhr.status && (!isPoll || trouble.dataset.fromPoll === "true")) trouble.hidden = true;
      return;
    }
    const isForPeople = xhr.getResponseHeader("Content-Type")?.startsWith("text/plain");
    report(isForPeople ? xhr.responseText : `The console answered with error ${xhr.status}. Try again.`, isPoll);
  });
  on("htmx:sendError", (event) => {
    report("The console cannot be reached. What you see may be out of date.", event.target.matches("[data-live]"));
  });
  function report(message, isPoll) {
    trouble.textContent = message;
    trouble.dataset.fromPoll = isPoll;
    trouble.hidden = false;
  }

  setInterval(() => {
    for (const time of document.querySelectorAll("time[data-ago]")) {
      const minutes = Math.floor((Date.now() - Date.parse(time.dateTime)) / 60000);
      if (minutes >= 2880) time.textContent = `${Math.floor(minutes / 1440).toLocaleString("en")} days ago`;
      else if (minutes >= 60) time.textContent = `${Math.floor(minutes / 60)} h ago`;
      else if (minutes >= 1) time.textContent = `${minutes} min ago`;
    }
  }, 30000);
}
