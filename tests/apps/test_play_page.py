"""The page, in headless Chromium."""

import base64
import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from needs import require
from program import ROOT, TIMEOUT, TINY, needs_ffmpeg, probe, runs_pong, summary
from server import MATRIX_GAME, PHOTO, WAN, WAYPOINT, image_file, noise_image, replayed, serving
from vector_model import VECTOR, make_vector_model

try:
    from selenium import webdriver
    from selenium.webdriver import ActionChains, Keys
    from selenium.webdriver.support.wait import WebDriverWait
except ImportError:
    webdriver = None  # start_chromium() says so

DESKTOP = {"width": 1280, "height": 800, "deviceScaleFactor": 1, "mobile": False}
PHONE = {"width": 390, "height": 780, "deviceScaleFactor": 2, "mobile": True}
MOST_UNSHOWN = 66  # pictures that the server may be ahead of the page

# Keeps the canvas's pixels after each time that the page draws on it.
WATCH_CANVAS = """
window.drawn = [];
const draw = CanvasRenderingContext2D.prototype.drawImage;
CanvasRenderingContext2D.prototype.drawImage = function (...args) {
  draw.apply(this, args);
  if (this.canvas.id !== "screen") return;
  const {data} = this.getImageData(0, 0, this.canvas.width, this.canvas.height);
  drawn.push(btoa(Array.from(data, (byte) => String.fromCharCode(byte)).join("")));
};
"""


def start_chromium():
    require("browser")
    options = webdriver.ChromeOptions()
    for flag in (
        "--headless=new",
        "--no-sandbox",  # which root cannot have
        "--disable-dev-shm-usage",
        "--disable-gpu",
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP gpu.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.chrome.service.Service(shutil.which("chromedriver"))
    return webdriver.Chrome(service=service, options=options)


class Page:
    def __init__(self, driver):
        self.driver = driver
        self.cdp("Browser.setDownloadBehavior", behavior="allow", downloadPath=os.getcwd())

    def cdp(self, name, **parameters):
        return self.driver.execute_cdp_cmd(name, parameters)

    def open(self, server, screen=DESKTOP, watch=False):
        self.cdp("Emulation.setDeviceMetricsOverride", **screen)
        self.cdp("Emulation.setTouchEmulationEnabled", enabled=screen["mobile"])
        if watch:
            self.cdp("Page.addScriptToEvaluateOnNewDocument", source=WATCH_CANVAS)
        self.driver.get(server.ready["url"])
        self.wait(lambda: self.frame() > 0 or self["retry"].is_displayed())

    def __getitem__(self, name):
        return self.driver.find_element("id", name)

    def wait(self, condition):
        return WebDriverWait(self.driver, TIMEOUT, 0.02).until(lambda _: condition())

    def frame(self):
        return int(self["frame"].get_attribute("textContent"))

    def play(self, frames):
        end = self.frame() + frames
        self.wait(lambda: self.frame() >= end)

    def let_input_count(self):
        """Plays until the page shows a frame that was made after all that it has sent so far."""
        self.play(MOST_UNSHOWN + 1)

    def press(self, name, frame):
        self[name].click()
        self.wait(lambda: self.frame() == frame)

    def pause(self):
        self["pause"].click()
        self.wait(lambda: self["pause"].text == "Play")

    def enter(self, name, text):
        self[name].send_keys(Keys.CONTROL, "a")
        self[name].send_keys(text, Keys.ENTER)

    def drawn(self, first=0):
        size = [self["screen"].get_property(side) for side in ("height", "width")]
        texts = self.driver.execute_script(f"return drawn.slice({first})")
        pixels = [np.frombuffer(base64.b64decode(text), np.uint8) for text in texts]
        return np.stack(pixels).reshape(-1, *size, 4)[..., :3]

    def download(self, button, name):
        Path(name).unlink(missing_ok=True)
        self[button].click()
        self.wait(lambda: Path(name).exists() and Path(name).stat().st_size > 0)
        return name

    def bundle(self):
        """Its settings and actions, once the page has shown all of its frames."""
        with zipfile.ZipFile(self.download("bundle", "worldgen-bundle.zip")) as bundle:
            settings = json.loads(bundle.read("bundle.json"))
            self.wait(lambda: self.frame() >= settings["frames"])
            return settings, bundle.read("actions.txt").decode()

    def touch(self, kind, *points):
        points = [{"x": x, "y": y} for x, y in points]
        self.cdp("Input.dispatchTouchEvent", type=kind, touchPoints=points)

    def key_buttons(self):
        buttons = self.driver.find_elements("css selector", "#keys button")
        return {button.find_element("tag name", "span").text: button for button in buttons}


@pytest.fixture
def page(folder):
    with start_chromium() as driver:
        yield Page(driver)
        # A script error or anything that the page's policy blocked would be here.
        assert [line for line in driver.get_log("browser") if line["level"] == "SEVERE"] == []


def centre(element):
    box = element.rect
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def cyan_row(pixels):
    red, green, blue = pixels.transpose(2, 0, 1)
    rows, _ = np.nonzero((red < 110) & (green > 170) & (blue > 170))
    assert len(rows) >= 4
    return rows.mean()


@runs_pong
def test_the_up_key_lifts_the_paddle_and_the_bundle_replays_the_canvas(page):
    with serving("") as server:
        page.open(server, watch=True)
        assert page["keys"].text.split() == ["up", "↑", "W", "down", "↓", "S"]
        assert page["screen"].value_of_css_property("image-rendering") == "pixelated"
        page.wait(lambda: "–" not in page["fps"].text + page["latency"].text)
        assert float(page["fps"].text) > 0 and float(page["latency"].text) > 0

        # Single steps, so that the model gets the same actions however fast the machine is.
        page.pause()
        page.press("reset", 0)
        start = page.driver.execute_script("return drawn.length")
        rows = []
        for key, end in ((Keys.ARROW_DOWN, 30), (Keys.ARROW_UP, 60)):
            ActionChains(page.driver).key_down(key).send_keys("." * 30).key_up(key).perform()
            page.wait(lambda end=end: page.frame() == end)
            rows.append(cyan_row(page.drawn(-1)[0]))
        assert rows[1] < rows[0] - 10

        page["pause"].click()
        page.play(10)
        page.pause()
        assert page.bundle()[1].split()[:2] == ["3*30", "2*30"]
        assert np.array_equal(replayed("worldgen-bundle.zip", ""), page.drawn(start))


def check_buttons_suit_a_phone(page):
    footer = page.driver.find_elements("css selector", "footer :not([hidden])")
    for element in [*page.key_buttons().values(), *footer]:
        box = element.rect
        assert min(box["width"], box["height"]) >= 44
        assert box["x"] + box["width"] <= PHONE["width"]
        assert box["y"] + box["height"] <= PHONE["height"]


def test_the_pilot_switch(page):
    with serving(f"{TINY} --pilot {ROOT}/tests/data/pilot/config.yaml") as server:
        page.open(server, PHONE)
        check_buttons_suit_a_phone(page)
        for text, checked in (("Pilot: on", "true"), ("Pilot: off", "false")):
            page.wait(lambda text=text: page["pilot"].text == text)
            assert page["pilot"].get_attribute("aria-checked") == checked
            page.let_input_count()
            page["pilot"].click()
        page.wait(lambda: page["pilot"].text == "Pilot: on")
        page.pause()
        actions = [line.split("*")[0] for line in page.bundle()[1].split()]
        assert actions[0] != "0" and "0" in actions  # the client's, and never this pilot's


@needs_ffmpeg
def test_the_toolbar_and_settings(page):
    picture = noise_image(12, 12)
    Path("start.bmp").write_bytes(image_file(picture, "BMP"))  # which the page has to convert
    Path("notes.png").write_text("not a picture")
    with serving(f"{TINY} --allow-host gpu.test") as server:  # so every request needs the token
        page.open(server, watch=True)
        page.pause()
        page["open-settings"].click()
        page["file"].send_keys(str(Path("notes.png").resolve()))
        page.wait(lambda: "notes.png is not a picture" in page["toast"].text)
        page.enter("seed", "18446744073709551615")
        page.wait(lambda: page.frame() == 0)
        page["file"].send_keys(str(Path("start.bmp").resolve()))
        page.wait(lambda: np.array_equal(page.drawn(-1)[0], picture))
        page.enter("steps", "3")
        page.enter("cfg", "1.5")

        page.press("step", 1)
        assert not page["rewind"].is_enabled()
        page["mark"].click()
        page.press("step", 2)
        page.press("rewind", 1)
        ActionChains(page.driver).key_down("2").send_keys(".").key_up("2").perform()
        page.wait(lambda: page.frame() == 2)

        settings, actions = page.bundle()
        assert (settings["seed"], actions) == (str(2**64 - 1), "0\n2\n")
        assert settings["sampling"][-1] == {
            "step": 0,
            "steps": 3,
            "cfg": 1.5,
            "commit": "last-step",
        }
        assert np.array_equal(replayed("worldgen-bundle.zip"), page.drawn(-2))
        assert probe(page.download("video", "worldgen-video.mp4"))["nb_read_frames"] == "2"
        server.stop()
        page.wait(lambda: page["curtain-text"].text == "The server was stopped.")


def test_a_phone_has_touch_buttons_and_names_stay_text(page):
    name = "<img/src=x/onerror=alert(1)>"
    config = Path("../model/<b>.yaml")
    actions = f"actions: {{names: [stay, '{name}'], keys: {{'<i>': 1, KeyA: 2}}}}\n"
    config.write_text(Path("../model/config.yaml").read_text() + actions)
    with serving(f"--players 1 --config {config}") as server:
        page.open(server, PHONE)
        assert page["name"].get_attribute("textContent") == config.name
        assert page.driver.find_elements("css selector", "img, b, i") == []
        buttons = page.key_buttons()
        assert list(buttons) == [name, "action 2"]
        assert not page["pilot"].is_displayed()
        check_buttons_suit_a_phone(page)
        page.touch("touchStart", centre(buttons[name]))
        page.let_input_count()
        page.touch("touchEnd")
        page.let_input_count()
        assert [line.split("*")[0] for line in page.bundle()[1].split()] == ["0", "1", "0"]

        page.driver.switch_to.new_window("tab")
        page.open(server, PHONE)
        assert page["curtain-text"].text == "The server is full: it takes 1 player."


@runs_pong
def test_a_rate_that_cannot_be_held_brings_an_offer_of_fewer_steps(page):
    with serving("--fps 1000 --steps 16 --device cpu") as server:
        page.open(server)
        page.wait(page["fewer"].is_displayed)
        assert "of 1000 frames/s" in page["slow"].text
        page["fewer"].click()
        page.wait(lambda: page["steps"].get_property("value") == "2")
        last = page.bundle()[0]["sampling"][-1]
        assert (last["steps"], last["commit"]) == (2, "clean")
        page.wait(page["slow"].is_displayed)
        assert not page["fewer"].is_displayed()
        page["dismiss"].click()
        assert not page["slow"].is_displayed()


def test_a_keyboard_model_gets_keys_and_a_locked_pointer(page):
    with serving(WAYPOINT) as server:
        page.open(server)
        page.pause()
        page.press("reset", 0)
        page["open-settings"].click()
        assert not page["sampling"].is_displayed()
        page["sensitivity"].send_keys(Keys.END)
        assert page["sensitivity-value"].text == "10"
        page["stage"].click()
        page.wait(lambda: page.driver.execute_script("return !!document.pointerLockElement"))
        # The driver's own mouse has positions, which a locked pointer lacks.
        page.driver.execute_script(
            "dispatchEvent(new MouseEvent('mousemove', {movementX: 3, movementY: -2}))"
        )
        ActionChains(page.driver).key_down("w").key_down(Keys.SHIFT).perform()
        page.driver.execute_script("document.getElementById('step').click()")
        page.wait(lambda: page.frame() == 4)
        page.driver.execute_script("document.exitPointerLock()")
        page.wait(lambda: not page.driver.find_elements("class name", "held"))
        page.press("step", 8)
        assert page.bundle()[1] == "SHIFT+W+mouse(30,-20)\nidle\n"
        replayed("worldgen-bundle.zip", WAYPOINT)

        page.open(server, PHONE)
        x, y = centre(page["stage"])
        page.touch("touchStart", (x, y))
        page.touch("touchMove", (x + 40, y))
        page.touch("touchEnd")
        page.wait(lambda: "mouse(72,0)" in page.bundle()[1])


def test_a_text_typed_while_the_video_runs_is_followed_and_replayed(page):
    text = "<b>parm</b> river"  # with the letters that are shortcuts elsewhere
    with serving(f"{WAN} --fps 40 --text fox") as server:
        page.open(server, watch=True)
        assert page["text"].get_property("value") == "fox"
        page.enter("text", text)
        page.wait(lambda: "follows this text" in page["toast"].text)
        page.play(12)
        page.driver.execute_script("document.getElementById('text').value = '猫'.repeat(2000)")
        page["text"].send_keys(Keys.ENTER)
        page.wait(lambda: "too long" in page["toast"].text)
        page.pause()
        settings, _ = page.bundle()
        with zipfile.ZipFile("worldgen-bundle.zip") as bundle:
            assert [entry["text"] for entry in json.loads(bundle.read("texts.json"))] == [
                "fox",
                text,
            ]
        frames = replayed("worldgen-bundle.zip", WAN)
        assert len(frames) == settings["frames"]
        assert np.array_equal(page.drawn(-1)[0], frames[-1])


# A standard gamepad that the test holds.
FAKE_GAMEPAD = """
window.pad = {axes: [0, 0, 0, 0], buttons: Array.from({length: 17}, () => ({pressed: false}))};
navigator.getGamepads = () => [null, pad];
dispatchEvent(new Event("gamepadconnected"));
"""


@needs_ffmpeg
def test_matrix_game_is_played_with_keys_and_a_gamepad_and_replays_exactly(page):
    def held():
        return [
            button.text.split()[-1] for button in page.driver.find_elements("class name", "held")
        ]

    with serving(f"{MATRIX_GAME} --fps 100 --prompt {PHOTO}") as server:
        page.open(server, watch=True)
        assert page.key_buttons()["look left"].text.split()[-1] == "J"
        page.pause()
        page.press("reset", 0)
        start = page.driver.execute_script("return drawn.length")
        ActionChains(page.driver).key_down("w").key_down("e").send_keys(".").key_up("w").perform()
        page.wait(lambda: page.frame() == 9)

        page.driver.execute_script(
            FAKE_GAMEPAD + "pad.axes = [1, 0, 1, 0]; pad.buttons[6].pressed = true"
        )
        page.wait(lambda: held() == ["S", "D"])
        page.press("step", 21)
        page.driver.execute_script("pad.axes = [0, 0, 0, 0]; pad.buttons[6].pressed = false")
        page.wait(lambda: not held())
        page["pause"].click()
        page.play(24)
        page.pause()
        settings, actions = page.bundle()
        assert actions.startswith("W\nD+S+mouse(")
        assert np.array_equal(replayed("worldgen-bundle.zip", MATRIX_GAME), page.drawn(start))
        video = probe(page.download("video", "worldgen-video.mp4"))
        assert int(video["nb_read_frames"]) == settings["frames"]
        assert not page["toast"].is_displayed() or "problem" not in page["toast"].get_attribute(
            "class"
        )

        page.open(server, PHONE)
        check_buttons_suit_a_phone(page)


def test_keys_and_sliders_make_a_vector_and_the_return_is_shown(page):
    make_vector_model()
    with serving(VECTOR) as server:
        page.open(server)
        assert list(page.key_buttons()) == ["a0 = -1", "a0 = 1", "a1 = 2"]
        page.pause()
        page.press("reset", 0)
        page.wait(lambda: (page["reward"].text, page["return"].text) == ("–", "0"))
        both = ActionChains(page.driver).key_down(Keys.ARROW_LEFT).key_down(Keys.ARROW_UP)
        both.send_keys(".").key_up(Keys.ARROW_LEFT).key_up(Keys.ARROW_UP).perform()
        page.wait(lambda: page.frame() == 1)
        page.driver.find_element("css selector", "#sliders input").send_keys(Keys.END)
        page.press("step", 2)
        assert page.bundle()[1].split() == ["(-1,2)", "(1,0)"]
        found = summary(f"{VECTOR} --replay worldgen-bundle.zip -o a.npy")
        page.wait(lambda: float(page["return"].text) == float(f"{found['return']:.3g}"))
        page.open(server, PHONE)
        check_buttons_suit_a_phone(page)
