// Connects the parts to the server.

const socket = new WebSocket(address("socket").href.replace(/^http/, "ws"));
socket.binaryType = "arraybuffer";
let screen = null;
let panel = null;
let lastWords = "The server, or a proxy before it, did not accept this page's WebSocket. The server's log may say why.";
socket.onopen = () => (lastWords = "The connection to the server is lost, and the world with it.");

function send(message) {
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(message));
}

function begin(hello) {
  screen = new Screen(byId("screen"), hello, ({ serial, frame }) => {
    send({ type: "shown", serial });
    byId("frame").textContent = frame;
  });
  let lastId = 0;
  const sendInput = () => {
    send({ type: "input", id: ++lastId, action: controls.takeAction() });
    if (!panel.state.paused) screen.noteInput(lastId);
  };
  const Kind = hello.vector ? VectorControls : hello.buttons > 0 ? KeyboardControls : ActionControls;
  const controls = new Kind(hello, sendInput);
  panel = new Panel(hello, controls, send);
  document.addEventListener("visibilitychange", () => screen.forgetInputs());
  // Repeating the input keeps the latency measured while no key changes. The odd interval falls
  // at every phase of a step.
  setInterval(() => {
    if (!panel.state.paused && !document.hidden) sendInput();
    byId("fps").textContent = rounded(panel.state.paused ? null : screen.framesPerSecond());
    byId("latency").textContent = rounded(screen.latency());
  }, 257);
  byId("curtain").hidden = true;
}

function showState(state) {
  if (state.paused || panel.state.paused) {
    screen.forgetInputs();
    screen.forgetRate();
  }
  panel.showState(state);
}

const HANDLERS = {
  hello: begin,
  state: showState,
  outcome: (outcome) => panel.showScore(outcome),
  status: (status) => panel.showStatus(status),
  error: ({ text }) => panel.complain(text),
  notice: ({ text }) => panel.complain(text),
  full: ({ text }) => (lastWords = text),
  stopped: ({ text }) => (lastWords = text),
};

socket.onmessage = ({ data }) => {
  if (typeof data !== "string") return screen.receive(data);
  const message = JSON.parse(data);
  HANDLERS[message.type]?.(message);
};

socket.onclose = () => {
  document.exitPointerLock?.();
  byId("curtain-text").textContent = lastWords;
  byId("curtain").hidden = byId("retry").hidden = false;
};

byId("retry").onclick = () => location.reload();
