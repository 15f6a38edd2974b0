"""`mcreason doctor`."""

from unittest.mock import Mock

import pytest
import torch

from mcreason.training import doctor
from support import MCREASON, shell


@pytest.mark.slow
def test_doctor_passes_here():
    lines = shell(*MCREASON, "doctor", HF_HUB_OFFLINE="1").stdout.splitlines()
    assert any(line.startswith("ok") and "ZeRO-2 and one process, bf16" in line for line in lines)


def test_doctor_names_the_remedy_and_skips_only_what_lacks_its_package(monkeypatch):
    from mcreason.modeling.backbones import packed

    real = packed.encode
    monkeypatch.setattr(packed, "encode", lambda *arguments, **options: 1.01 * real(*arguments, **options))
    monkeypatch.setattr(doctor, "find_spec", lambda package: None)
    monkeypatch.setattr(doctor, "DTYPES", {"fp32": torch.float32})
    monkeypatch.setattr(doctor.Doctor, "_train", Mock(side_effect=ValueError("no route")))
    found = {name: (state, detail) for state, name, detail in doctor.examine()}
    assert found["ZeRO-2 and one process, fp32"][0] == found["torch-scatter"][0] == "skipped"
    assert found["process group, DDP on 2"][0] == found["fast and stock RoBERTa, fp32"][0] == "FAILED"
    assert "model.encoder=stock" in found["fast and stock RoBERTa, fp32"][1]
