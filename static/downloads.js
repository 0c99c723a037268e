// A browser shows nothing while the server makes a file, so a link with data-making says what is being waited for.
document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-making]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.ariaBusy) return;
  link.ariaBusy = "true";
  showSnackbar(`${link.dataset.making}…`);
  try {
    const response = await fetch(link.href, { headers: { "X-CSRFToken": csrfToken } });
    const download = response.headers.get("Content-Disposition")?.match(/filename="?([^";]+)/)[1];
    if (!download) return showSnackbar((await response.json()).error, null, true);
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download }).click();
    setTimeout(URL.revokeObjectURL, 60_000, href);
    showSnackbar(`Downloaded ${download}.`);
  } catch {
    showSnackbar(NO_ANSWER, null, true);
  } finally {
    link.ariaBusy = null;
  }
});
