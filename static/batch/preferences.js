// Runs before the first paint, so that a dark page never flashes white.
{
  const root = document.documentElement;
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (prefersDark.matches ? "dark" : "light");
  const paint = () => (root.dataset.bsTheme = localStorage.getItem("batchadmin-theme") ?? systemTheme());
  paint();
  prefersDark.addEventListener("change", paint);
  root.classList.add("scripted");

  document.addEventListener("click", (event) => {
    if (!event.target.closest("[data-theme-switch]")) return;
    const wanted = root.dataset.bsTheme === "dark" ? "light" : "dark";
    if (wanted === systemTheme()) localStorage.removeItem("batchadmin-theme");
    else localStorage.setItem("batchadmin-theme", wanted);
    paint();
  });

  // The server writes times, and reads the dates in filters, in this zone.
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  document.cookie = `batchadmin_zone=${zone}; path=/; max-age=31536000; samesite=lax`;
}
