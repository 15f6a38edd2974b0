import shutil
from pathlib import Path

import pytest
import torch

from mcreason.common.process_group import Group
from mcreason.inference import saved
from mcreason.inference.answering import Answerer
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.config import ModelConfig
from mcreason.modeling.evidence.relevance import Sentences
from mcreason.modeling.reader import Reader

FAULTS = Path(__file__).with_name("faults.js").read_text()


@pytest.fixture
def untrained(tiny_folder, tmp_path_factory):
    """From `model.*` settings to a saved model with random weights, which reads the evidence that it is given."""

    def make(head="dagatn", kind="deberta-v2", evidence=("given",), gate=0.0, **settings):
        config, folder = ModelConfig(str(tiny_folder(kind)), head=head, **settings), tmp_path_factory.mktemp("model")
        torch.manual_seed(0)
        reader = Reader(config, Backbone.open(config), pretrained=True)
        if gate:
            reader.head.entailment_gate.weight.data.fill_(gate)
        saved.save_reader(folder, reader, dict(reader.named_parameters()), {"mend": True, "evidence": list(evidence)})
        return Answerer(folder, Group())

    return make


@pytest.fixture
def informed(untrained):
    """The same with three sources: a sentence and two facts for the question, and two finds for each option but B."""

    def retrieved(question):
        own = [[f"{text} It is known.", "So it is, if it rains."] for text in question.options]
        return Sentences(by_option=[own[0], [], *own[2:]])

    def make(*arguments, **settings):
        model = untrained(*arguments, **{"max_length": 400} | settings)
        model.sources = {
            "textual": lambda questions: [Sentences(["The barn is wet, because it rains."]) for _ in questions],
            "factual": lambda questions: [Sentences(["A lamp is hot.", "A door can be open."]) for _ in questions],
            "retrieved": lambda questions: list(map(retrieved, questions)),
        }
        return model

    return make


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture(scope="module")
def shared_tab(browser):
    """One for all tests of a file, since a new tab costs more than most of them."""
    tab = browser.new_page(offline=True, has_touch=True)
    tab.add_init_script(f"window.faults = {FAULTS}")
    return tab


@pytest.fixture
def visit(shared_tab, tmp_path):
    """Opens a page offline. No page may make a request, log an error or break its own policy.

    In the tab, `faults.layout()` and `faults.contrast()` are those of faults.js.
    """
    tab, opened, events = shared_tab, [], []
    listeners = {
        "request": lambda request: request.url in opened or events.append(request.url),
        "console": lambda message: events.append(message.text),
    }

    def open_page(html):
        path = tmp_path / f"page-{len(opened)}.html"
        path.write_text(html, encoding="utf-8")
        opened.append(path.as_uri())
        tab.goto(path.as_uri())
        return tab

    tab.goto("about:blank")
    tab.set_viewport_size({"width": 1280, "height": 720})
    tab.emulate_media(media="screen", color_scheme="light", forced_colors="none")
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert events == []
