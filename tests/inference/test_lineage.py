import shutil

import pytest
from huggingface_hub import ModelCard

from mcreason.inference import lineage as module
from mcreason.inference.lineage import lineage

CARD = "---\nlicense: other\nlicense_name: own-terms\nlicense_link: LICENSE\nbase_model: its/base\n---\n# A model\n"


def test_a_name_on_the_hub_gives_its_licence(tmp_path, monkeypatch):
    snapshot = tmp_path / "models--maker--model/snapshots/abc"
    snapshot.mkdir(parents=True)
    (snapshot / "README.md").write_text(CARD)
    monkeypatch.setattr(module, "_download_card", lambda name: snapshot / "README.md")
    link = "https://huggingface.co/maker/model/blob/main/LICENSE"
    expected = {"base_model": "maker/model", "license": "other", "license_name": "own-terms", "license_link": link}
    assert lineage("maker/model@v1") == lineage(str(snapshot)) == expected


@pytest.mark.parametrize("card", ["# No metadata", "---\n[\n---\n", "---\n- a list\n---\n"])
def test_no_licence_is_guessed(tmp_path, card):
    (tmp_path / "README.md").write_text(card)
    assert lineage(str(tmp_path)) == {}


def test_a_models_card_passes_them_on(job, backbone, tmp_path):
    base = shutil.copytree(backbone(), tmp_path / "models--maker--model/snapshots/abc")
    (base / "README.md").write_text("---\nlicense: mit\n---\n")
    first = job | {"model.backbone": base, "train.max_steps": 1}
    second = first.at("second") | {"model.backbone": first.folder / "model"}
    for each in first, second:
        each.train()
        data = ModelCard.load(each.folder / "model/README.md").data
        assert (data.base_model, data.license) == ("maker/model", "mit")
