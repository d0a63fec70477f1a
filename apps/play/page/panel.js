// The toolbar, the settings and the banners.

const FEWER_STEPS = { steps: 2, commit: "clean" };
const READING_TEXT = "Reading the text…";
const SHORTCUTS = { pause: "KeyP", step: "Period", mark: "KeyM", rewind: "KeyR", pilot: "KeyO" };

// With the page's own token, if it has one.
function address(path, key) {
  const url = new URL(path, location.href);
  const token = new URLSearchParams(location.search).get("token");
  if (token) url.searchParams.set("token", token);
  if (key) url.searchParams.set("key", key);
  return url;
}

// The server reads PNG and JPEG up to a size. The browser converts whatever else it can read.
// A small one fits the 1 MiB that nginx lets through by default.
async function uploadable(file, hello, small) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not a picture that this browser can read.`);
  });
  const fits = file.size <= hello.max_upload_bytes && bitmap.width * bitmap.height <= hello.max_upload_pixels;
  if (fits && !small && /^image\/(png|jpeg)$/.test(file.type)) return file;
  // The server fits it to the model, so it keeps its shape here.
  const scale = Math.min(1, Math.sqrt(2 ** (small ? 20 : 21) / (bitmap.width * bitmap.height)));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.round(side * scale)));
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
  context.drawImage(bitmap, 0, 0, width, height);
  return new Promise((resolve) => canvas.toBlob(resolve, small ? "image/jpeg" : "image/png", 0.85));
}

class Panel {
  state = { paused: false };
  #hello;
  #send;
  #toastTimer;
  #slowReports = 0;
  #slowIsDismissed = false;
  #heldBackReports = 0;
  #scoredFrame;

  constructor(hello, controls, send) {
    this.#hello = hello;
    this.#send = send;
    document.title = `${hello.name} · worldgen`;
    for (const id of ["name", "model", "device"]) byId(id).textContent = hello[id];
    byId("video").hidden = !hello.records;
    byId("pilot").hidden = byId("pilot").disabled = !hello.pilot;
    byId("sampling").hidden = hello.max_steps === 0;
    byId("steps").max = hello.max_steps;
    this.#wireToolbar();
    this.#wireSettings();
    if (hello.buttons === 0 || hello.controls) this.#wireShortcuts(controls);
  }

  showState(state) {
    const before = this.state;
    this.state = state;
    byId("pause").textContent = state.paused ? "Play" : "Pause";
    byId("pilot").setAttribute("aria-checked", state.pilot);
    byId("pilot").textContent = state.pilot ? "Pilot: on" : "Pilot: off";
    if (state.pilot && !before.pilot) this.toast("The pilot is playing. Switch it off to take over.", 4);
    byId("rewind").disabled = state.mark === undefined;
    byId("no-picture").hidden = !state.picture || this.#hello.needs_picture;
    byId("text-form").hidden = state.text === undefined;
    if (byId("toast").textContent === READING_TEXT) this.toast("The video now follows this text.", 3);
    for (const id of ["seed", "steps", "cfg", "commit", "text"]) {
      if (state[id] !== before[id]) byId(id).value = state[id];
    }
    if (state.mark !== undefined && state.mark !== before.mark) this.toast(`Marked frame ${state.mark}.`, 2);
    if (state.return !== undefined && state.frame !== this.#scoredFrame) this.showScore(state);
    if (state.steps !== before.steps) this.#slowIsDismissed = false;
    if (state.paused || state.steps !== before.steps) {
      this.#slowReports = 0;
      byId("slow").hidden = true;
    }
  }

  // After a reset or a rewind there is a return, but no reward yet.
  showScore({ frame, reward, return: total }) {
    this.#scoredFrame = frame;
    document.body.classList.add("scored");
    byId("reward").textContent = reward === undefined ? "–" : shortNumber(reward);
    byId("return").textContent = shortNumber(total);
    byId("reward").parentElement.hidden = byId("return").parentElement.hidden = false;
  }

  // A banner takes two reports in a row, so that it does not flicker.
  showStatus({ players, possible_fps: possible, held_back: heldBack }) {
    const { fps, max_players: maxPlayers, max_steps: maxSteps } = this.#hello;
    byId("players").textContent = `${players} of ${maxPlayers}`;
    this.#heldBackReports = heldBack ? this.#heldBackReports + 1 : 0;
    byId("held-back").hidden = this.#heldBackReports < 2;
    if (possible === 0 || this.state.paused) return;
    this.#slowReports = possible < 0.95 * fps ? this.#slowReports + 1 : 0;
    byId("slow").hidden = this.#slowReports < 2 || this.#slowIsDismissed;
    byId("slow-text").textContent = `This machine manages ${rounded(possible)} of ${fps} frames/s.`;
    byId("fewer").hidden = maxSteps === 0 || this.state.steps <= FEWER_STEPS.steps;
  }

  toast(text, seconds, isProblem = false) {
    Object.assign(byId("toast"), { textContent: text, hidden: false, className: isProblem ? "problem" : "" });
    clearTimeout(this.#toastTimer);
    this.#toastTimer = setTimeout(() => (byId("toast").hidden = true), 1000 * seconds);
  }

  complain(text) {
    this.toast(text, 10, true);
  }

  #wireToolbar() {
    byId("pause").onclick = () => this.#send({ type: "pause", paused: !this.state.paused });
    byId("pilot").onclick = () => this.#send({ type: "pilot", on: !this.state.pilot });
    for (const type of ["step", "reset", "mark", "rewind"]) byId(type).onclick = () => this.#send({ type });
    byId("video").onclick = () => this.#whileBusy("video", () => this.#download("video.mp4"));
    byId("bundle").onclick = () => this.#whileBusy("bundle", async () => {
      const name = await this.#download("bundle.zip");
      this.toast(`To render it again, run worldgen --replay ${name} with the same --config.`, 10);
    });
    byId("open-settings").onclick = () => this.#showSettings(byId("settings").hidden);
    byId("stage").addEventListener("pointerdown", () => this.#showSettings(false));
    // After a click the keys go back to the world. A keyboard user keeps their place.
    addEventListener("click", (event) => {
      if (event.detail > 0) event.target.closest?.("button")?.blur();
    });
  }

  #wireSettings() {
    const reset = (fields) => this.#send({ type: "reset", ...fields });
    const sample = (fields) => this.#send({
      type: "sampling", steps: byId("steps").valueAsNumber, cfg: byId("cfg").valueAsNumber,
      commit: byId("commit").value, ...fields,
    });
    byId("seed-form").onsubmit = (event) => {
      event.preventDefault();
      reset({ seed: byId("seed").value.trim() });
      document.activeElement.blur();
    };
    byId("text-form").onsubmit = (event) => {
      event.preventDefault();
      const message = { type: "text", text: byId("text").value.toWellFormed?.() ?? byId("text").value };
      if (new Blob([JSON.stringify(message)]).size > this.#hello.max_message_bytes) {
        return this.complain("That text is too long. The model reads only its first 512 tokens.");
      }
      this.toast(READING_TEXT, 60);
      this.#send(message);
    };
    byId("random").onclick = () => reset({ seed: Math.floor(Math.random() * 1e6) });
    byId("no-picture").onclick = () => reset({ picture: false });
    byId("sampling").onchange = (event) => {
      if (!byId("sampling").reportValidity()) return;
      const oneStep = event.target.id === "steps" && event.target.valueAsNumber === 1;
      sample(oneStep ? { commit: "clean" } : {}); // as on the command line
    };
    byId("fewer").onclick = () => sample({ ...FEWER_STEPS, cfg: this.state.cfg });
    byId("dismiss").onclick = () => (byId("slow").hidden = this.#slowIsDismissed = true);
    byId("upload").onclick = () => byId("file").click();
    byId("file").onchange = () => {
      this.#upload(byId("file").files[0]);
      byId("file").value = "";
    };
    addEventListener("dragover", (event) => event.preventDefault());
    addEventListener("drop", (event) => {
      event.preventDefault(); // the browser would leave the page, and the world with it
      this.#upload(event.dataTransfer.files[0]);
    });
  }

  #wireShortcuts(controls) {
    for (const [id, code] of Object.entries(SHORTCUTS)) {
      if (controls.valueOfKey(code) !== undefined) continue;
      byId(id).title = `Key: ${keyLabel(code)}`;
      addEventListener("keydown", (event) => {
        if (event.code === code && !event.repeat && !isForPage(event)) byId(id).click();
      });
    }
  }

  #showSettings(shown) {
    byId("settings").hidden = !shown;
    byId("open-settings").setAttribute("aria-expanded", shown);
  }

  async #whileBusy(id, work) {
    byId(id).disabled = true;
    try {
      await work();
    } catch (error) {
      this.complain(error.message);
    }
    byId(id).disabled = false;
  }

  async #fetch(path, options) {
    const response = await fetch(address(path, this.#hello.key), options);
    if (response.ok) return response;
    throw new Error(`That did not work: ${await response.text()}`, { cause: response.status });
  }

  #upload(file) {
    if (!file) return;
    this.#whileBusy("upload", async () => {
      const post = async (small) => this.#fetch("picture", { method: "POST", body: await uploadable(file, this.#hello, small) });
      await post(false).catch((error) => (error.cause === 413 ? post(true) : Promise.reject(error)));
    });
  }

  async #download(path) {
    const name = `worldgen-${path}`;
    this.toast(`Making ${name}…`, 3600);
    const href = URL.createObjectURL(await (await this.#fetch(path)).blob());
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    byId("toast").hidden = true;
    return name;
  }
}

function rounded(value) {
  if (value === null) return "–";
  return value < 10 ? String(Number(value.toPrecision(2))) : value.toFixed(0);
}
