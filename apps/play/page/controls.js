// Turns keys, the mouse, touches and gamepads into actions, written as --actions takes them.

const byId = (id) => document.getElementById(id);

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function keyLabel(code) {
  const arrows = new Map([["ArrowUp", "↑"], ["ArrowDown", "↓"], ["ArrowLeft", "←"], ["ArrowRight", "→"]]);
  return arrows.get(code) ?? code.replace(/^(Key|Digit)(?=.$)/, "");
}

function shortNumber(value) {
  return String(Number(Math.abs(value) < 1000 ? value.toPrecision(3) : value.toFixed(0)));
}

// Whether a key belongs to the page's own fields and buttons, or to the browser.
function isForPage(event) {
  if (document.pointerLockElement) return false;
  if (event.ctrlKey || event.metaKey || event.altKey || event.code === "Tab") return true;
  const tag = event.target.tagName;
  return tag === "INPUT" || tag === "SELECT" || (tag === "BUTTON" && /^(Space|Enter)$/.test(event.code));
}

// The keys that a standard gamepad's buttons stand for. The first that the model knows counts.
const GAMEPAD_KEYS = new Map([
  [0, ["Space"]], [1, ["ControlLeft"]], [2, ["KeyE"]], [4, ["KeyZ"]], [5, ["KeyC"]],
  [6, ["mouse 2", "KeyS"]], [7, ["mouse 0", "KeyW"]], [10, ["ShiftLeft"]],
  [12, ["KeyW", "ArrowUp"]], [13, ["KeyS", "ArrowDown"]], [14, ["KeyA", "ArrowLeft"]], [15, ["KeyD", "ArrowRight"]],
]);
const STICK_DEAD_ZONE = 0.15;
const STICK_PIXELS_A_SECOND = 250;

// What is held down, and by which key, mouse button, finger or gamepad. A value is an action or a button.
class Controls {
  held = new Map();
  #buttons = new Map();

  constructor(onChange) {
    this.onChange = onChange;
    addEventListener("keydown", (event) => {
      const value = this.valueOfKey(event.code);
      if (value === undefined || isForPage(event)) return;
      event.preventDefault();
      this.press(event.code, value);
    });
    addEventListener("keyup", (event) => this.release(event.code));
    // The release would go to another window.
    addEventListener("blur", () => this.releaseAll());
    document.addEventListener("visibilitychange", () => this.releaseAll());
    addEventListener("gamepadconnected", () => this.#watchGamepads(performance.now()), { once: true });
  }

  look() {}

  // A gamepad sends no events. Its left stick acts as its d-pad, and its right stick as the mouse.
  #watchGamepads(before) {
    requestAnimationFrame((now) => {
      const pads = [...navigator.getGamepads()].filter(Boolean);
      for (const [button, codes] of GAMEPAD_KEYS) {
        const value = codes.map((code) => this.valueOfKey(code)).find((each) => each !== undefined);
        const tilt = ({ axes: [x, y] }) => [-y, y, -x, x][button - 12];
        const isDown = pads.some((pad) => pad.buttons[button]?.pressed || tilt(pad) > 0.5);
        if (isDown && value !== undefined) this.press(`gamepad ${button}`, value);
        else this.release(`gamepad ${button}`);
      }
      const pixels = (STICK_PIXELS_A_SECOND * Math.min(Math.max(now - before, 0), 100)) / 1000;
      for (const { axes: [, , x, y] } of pads) {
        if (Math.hypot(x, y) > STICK_DEAD_ZONE) this.look(x * pixels, y * pixels);
      }
      this.#watchGamepads(now);
    });
  }

  press(source, value) {
    if (this.held.has(source)) return;
    this.held.set(source, value);
    this.#changed();
  }

  release(source) {
    if (this.held.delete(source)) this.#changed();
  }

  releaseAll() {
    for (const source of [...this.held.keys()]) this.release(source);
  }

  addButton(value, label, keys = []) {
    const button = element("button", "");
    button.tabIndex = -1;
    button.append(element("span", label), ...keys.map((key) => element("kbd", key)));
    button.onpointerdown = (event) => {
      event.preventDefault();
      button.setPointerCapture(event.pointerId);
      this.press(`pointer ${event.pointerId}`, value);
    };
    button.onpointerup = button.onpointercancel = (event) => this.release(`pointer ${event.pointerId}`);
    button.oncontextmenu = (event) => event.preventDefault();
    byId("keys").append(button);
    this.#buttons.set(value, button);
  }

  #changed() {
    const values = new Set(this.held.values());
    for (const [value, button] of this.#buttons) button.classList.toggle("held", values.has(value));
    this.onChange();
  }
}

// For a model with action ids. Of several keys, the last one pressed counts.
class ActionControls extends Controls {
  #actions;
  #idle;

  constructor(hello, onChange) {
    super(onChange);
    this.#actions = new Map(hello.keys.map(({ code, action }) => [code, action]));
    this.#idle = hello.idle;
    for (const action of new Set(this.#actions.values())) {
      const keys = hello.keys.filter((key) => key.action === action).map((key) => keyLabel(key.code));
      this.addButton(action, hello.names[action] ?? `action ${action}`, keys);
    }
  }

  valueOfKey(code) {
    return this.#actions.get(code);
  }

  takeAction() {
    return String([...this.held.values()].at(-1) ?? this.#idle);
  }
}

// For a model whose action is a vector. Sliders set its numbers, and a held key overrides those in
// which its action differs from the idle one, so that keys combine.
class VectorControls extends Controls {
  #actions;
  #idle;
  #numbers;

  constructor(hello, onChange) {
    super(onChange);
    const { low, high, idle } = hello.vector;
    this.#actions = new Map(hello.keys.map(({ code, action }) => [code, action.join()]));
    this.#idle = idle;
    this.#numbers = [...idle];
    byId("keys").classList.add("named");
    for (const action of new Set(this.#actions.values())) {
      const keys = [...this.#actions].filter(([, each]) => each === action).map(([code]) => keyLabel(code));
      const name = (i) => (idle.length > 1 ? `a${i} = ` : "");
      const changes = this.#changesOf(action).map(([i, number]) => name(i) + shortNumber(number));
      this.addButton(action, changes.join(", ") || "idle", keys);
    }
    idle.forEach((_, i) => this.#addSlider(i, low[i], high[i]));
    byId("sliders").hidden = false;
  }

  valueOfKey(code) {
    return this.#actions.get(code);
  }

  takeAction() {
    const numbers = [...this.#numbers];
    for (const action of this.held.values()) {
      for (const [i, number] of this.#changesOf(action)) numbers[i] = number;
    }
    return `(${numbers})`;
  }

  #changesOf(action) {
    return [...action.split(",").map(Number).entries()].filter(([i, number]) => number !== this.#idle[i]);
  }

  #addSlider(i, min, max) {
    const slider = Object.assign(element("input", ""), { type: "range", min, max, step: "any", value: this.#idle[i] });
    const [label, shown] = [element("label", `a${i}`), element("output", shortNumber(this.#idle[i]))];
    const set = (number) => {
      slider.value = this.#numbers[i] = number;
      shown.value = shortNumber(number);
      this.onChange();
    };
    // Five digits keep a vector of 256 numbers within the size of a message.
    slider.oninput = () => set(Number(slider.valueAsNumber.toPrecision(5)));
    slider.ondblclick = () => set(this.#idle[i]);
    slider.onpointerup = () => slider.blur(); // the keys go back to the world
    label.title = "Double-click to return to idle";
    label.append(slider, shown);
    byId("sliders").append(label);
  }
}

// Windows virtual-key codes, by KeyboardEvent.code and by "mouse " and MouseEvent.button.
const VIRTUAL_KEYS = new Map([
  ...[..."ABCDEFGHIJKLMNOPQRSTUVWXYZ"].map((letter) => [`Key${letter}`, letter.charCodeAt(0)]),
  ...[..."0123456789"].map((digit) => [`Digit${digit}`, digit.charCodeAt(0)]),
  ...Object.entries({
    Backspace: 8, Tab: 9, Enter: 13, ShiftLeft: 16, ShiftRight: 16, ControlLeft: 17, ControlRight: 17,
    AltLeft: 18, AltRight: 18, Space: 32, ArrowLeft: 37, ArrowUp: 38, ArrowRight: 39, ArrowDown: 40,
  }),
  ...[1, 4, 2, 5, 6].map((value, button) => [`mouse ${button}`, value]),
]);
const SHOWN_BUTTONS = { Shift: 16, W: 87, Space: 32, A: 65, S: 83, D: 68, LMB: 1, E: 69, RMB: 2 };

// For a model that reads a keyboard and a mouse.
class KeyboardControls extends Controls {
  #buttonCount;
  #own; // the model's keys and whether it has a mouse, unless it takes any
  #x = 0;
  #y = 0;
  #scroll = 0;

  constructor(hello, onChange) {
    super(onChange);
    this.#buttonCount = hello.buttons;
    this.#own = hello.controls;
    if (this.#own) {
      byId("keys").classList.add("named");
      for (const { button, name, meaning } of this.#own.keys) this.addButton(button, meaning, [name]);
      if (!this.#own.mouse) return;
      byId("sensitivity").value = -1; // then 100 pixels in a step are the fastest turn
      byId("other-keys").hidden = true;
    } else {
      byId("keys").classList.add("keyboard");
      for (const [label, value] of Object.entries(SHOWN_BUTTONS)) {
        if (value < hello.buttons) this.addButton(value, label);
      }
    }
    for (const id of ["mouse", "mouse-hint", "drag-hint"]) byId(id).hidden = false;
    byId("sensitivity").oninput = () => {
      byId("sensitivity-value").value = String(this.#sensitivity());
    };
    byId("sensitivity").oninput();
    this.#listenToMouse(byId("stage"));
    this.#listenToTouch(byId("stage"));
  }

  valueOfKey(code) {
    const value = VIRTUAL_KEYS.get(code);
    const isKnown = this.#own?.keys.some(({ button }) => button === value) ?? value < this.#buttonCount;
    return isKnown ? value : undefined;
  }

  takeAction() {
    const terms = [...new Set(this.held.values())].map((value) => `button(${value})`);
    if (this.#x || this.#y) terms.push(`mouse(${this.#x.toFixed(4)},${this.#y.toFixed(4)})`);
    if (this.#scroll) terms.push(`scroll(${this.#scroll})`);
    this.#x = this.#y = this.#scroll = 0;
    return terms.join("+") || "idle";
  }

  // The slider is logarithmic, as models differ a hundredfold in the movements that they expect.
  #sensitivity() {
    return Number((10 ** byId("sensitivity").valueAsNumber).toPrecision(2));
  }

  look(x, y) {
    if (this.#own?.mouse === false) return;
    this.#x += x * this.#sensitivity();
    this.#y += y * this.#sensitivity();
    this.onChange();
  }

  #listenToMouse(stage) {
    const whileLocked = (type, handle) => {
      addEventListener(type, (event) => {
        if (document.pointerLockElement !== stage) return;
        event.preventDefault();
        handle(event);
      }, { passive: false });
    };
    stage.onclick = (event) => {
      if (event.pointerType === "touch" || document.pointerLockElement) return;
      stage.requestPointerLock?.()?.catch(() => {}); // refused just after Esc; another click works
    };
    document.addEventListener("pointerlockchange", () => {
      if (!document.pointerLockElement) this.releaseAll();
    });
    whileLocked("beforeunload", () => {}); // crouching forwards is Ctrl+W, which closes the tab
    whileLocked("mousemove", (event) => this.look(event.movementX, event.movementY));
    whileLocked("mousedown", (event) => {
      const value = this.valueOfKey(`mouse ${event.button}`);
      if (value !== undefined) this.press(`mouse ${event.button}`, value);
    });
    whileLocked("mouseup", (event) => this.release(`mouse ${event.button}`));
    whileLocked("contextmenu", () => {});
    whileLocked("wheel", (event) => {
      if (this.#own) return;
      this.#scroll = -Math.sign(event.deltaY);
      this.onChange();
    });
  }

  #listenToTouch(stage) {
    let last = null;
    stage.onpointerdown = (event) => {
      if (event.pointerType !== "mouse") last = event;
    };
    stage.onpointermove = (event) => {
      if (event.pointerId !== last?.pointerId || event.buttons === 0) return;
      this.look(event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    };
  }
}
