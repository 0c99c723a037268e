// Offers the browser's own time zone on the account page.
const zones = document.getElementById("time_zone");
const offer = document.getElementById("own_zone");
const ownZone = Intl.DateTimeFormat().resolvedOptions().timeZone;

if (ownZone !== zones.value && [...zones.options].some((option) => option.value === ownZone)) {
  offer.textContent = `Use this browser's: ${ownZone}`;
  offer.hidden = false;
  offer.addEventListener("click", () => {
    zones.value = ownZone;
    zones.form.requestSubmit();
  });
}
