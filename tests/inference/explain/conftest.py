import shutil

import pytest
import torch

from mcreason.common.process_group import Group
from mcreason.inference import saved
from mcreason.inference.answering import Answerer
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.config import ModelConfig
from mcreason.modeling.evidence.relevance import Sentences
from mcreason.modeling.reader import Reader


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
