// Loaded in the head, so that a dark page never flashes white.
if (document.documentElement.dataset.bsTheme === "auto") {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  dark.onchange = () => (document.documentElement.dataset.bsTheme = dark.matches ? "dark" : "light");
  dark.onchange();
}
