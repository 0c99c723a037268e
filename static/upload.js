// Sends each file as a raw PUT, which the server streams to disk. A form with data-begin first asks that address
// where to send a dataset's files; one with data-files sends its file straight there.
const form = document.querySelector("form.upload");
const input = form.querySelector("input[type=file]");
const [zone, status, bar, label, problem] = [".drop", ".status", ".progress-bar", ".sent", ".alert"].map((selector) =>
  form.querySelector(selector),
);
let current = null;

function send(method, address, body, onProgress) {
  return new Promise((resolve, reject) => {
    const request = (current = new XMLHttpRequest());
    request.open(method, address);
    request.setRequestHeader("X-CSRFToken", csrfToken);
    if (body instanceof File) request.setRequestHeader("Content-Type", "application/octet-stream");
    request.responseType = "json";
    request.upload.onprogress = onProgress;
    request.onload = () =>
      request.status < 300
        ? resolve(request.response)
        : reject(new Error(request.response?.error ?? `The server answered ${request.status}.`));
    request.onerror = () => reject(new Error("The connection broke, or the server has no room for a file this large."));
    request.onabort = () => reject(new Error("The upload was cancelled, and nothing was kept."));
    request.send(body);
  });
}

function timeLeft(began, share) {
  const spent = (performance.now() - began) / 1000;
  if (spent < 2 || !(share > 0 && share < 1)) return "";
  const left = Math.ceil((spent * (1 - share)) / share);
  return `, about ${left < 120 ? `${left} s` : `${Math.round(left / 60)} min`} left`;
}

async function upload(files) {
  if (!files.length || uploading) return;
  uploading = true;
  const began = performance.now();
  const total = files.reduce((sum, file) => sum + file.size, 0);
  const megabytes = (bytes) => (bytes / 1e6).toLocaleString("en", { maximumFractionDigits: 1 });
  const name = files[0].name.slice(0, 150) + (files.length > 1 ? ` and ${files.length - 1} more` : "");
  [zone.hidden, status.hidden, problem.hidden] = [true, false, true];
  let steps = { files: form.dataset.files };
  try {
    if (form.dataset.begin) steps = await send("POST", form.dataset.begin, new URLSearchParams({ name }));
    let sent = 0;
    let answer;
    for (const file of files) {
      answer = await send("PUT", `${steps.files}?${new URLSearchParams({ name: file.name })}`, file, (event) => {
        const done = sent + event.loaded;
        bar.style.width = `${(100 * done) / total}%`;
        label.textContent = `${file.name}: ${megabytes(done)} of ${megabytes(total)} MB${timeLeft(began, done / total)}`;
      });
      sent += file.size;
    }
    if (steps.finish) answer = await send("POST", steps.finish);
    uploading = false;
    location.assign(answer.next);
  } catch (error) {
    if (steps.cancel) await send("POST", steps.cancel).catch(() => null);
    [zone.hidden, status.hidden, problem.hidden] = [false, true, false];
    problem.textContent = error.message;
    input.value = "";
    uploading = false;
  }
}

const inOrder = (files) => [...files].sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
input.addEventListener("change", () => upload(inOrder(input.files)));
status.querySelector("button").addEventListener("click", () => current.abort());
// The whole page takes a drop: the browser would open a file that misses the box.
document.addEventListener("dragover", (event) => (event.preventDefault(), zone.classList.add("over")));
document.addEventListener("dragleave", () => zone.classList.remove("over"));
document.addEventListener("drop", (event) => {
  event.preventDefault();
  zone.classList.remove("over");
  upload(inOrder(event.dataTransfer.files).slice(0, input.multiple ? undefined : 1));
});
