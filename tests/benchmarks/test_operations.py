"""The count of a layer's device operations and memory traffic."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from mcreason.benchmarks import operations
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.training.checks import empty_reader
from mcreason.training.config.loading import load_recipe
from mcreason.training.planning import memory_plan, step_time, synthetic


def test_a_linear_map_is_counted_as_worked_out_by_hand():
    inputs, weight = torch.empty(100, 64, device="meta"), torch.empty(32, 64, device="meta")
    with operations.counting() as tally:
        F.dropout(F.linear(inputs, weight).view(-1), 0.1)
    assert tally.operations == {"_to_copy": 2, "mm": 1, "native_dropout": 1}
    assert tally.traffic == {
        "_to_copy": (4 + 2) * (6400 + 2048),
        "mm": 2 * (6400 + 2048 + 3200),
        "native_dropout": (2 + 2 + 1) * 3200,
    }


def test_a_triton_launch_is_one_operation_that_moves_its_tensors():
    triton = pytest.importorskip("triton")

    @triton.jit
    def kernel(source, target, count):
        pass

    values = torch.empty(1000, device="meta")
    with operations.counting(triton=True) as tally:
        kernel[(8,)](values.expand(5, -1), target=torch.empty_like(values), count=1000)
    assert (tally.operations, tally.traffic) == ({"kernel": 1}, {"kernel": 8000})


@pytest.mark.parametrize("name", ["dagatn-reclor", "cegi-cosmosqa"])
def test_plans_model_of_a_layer_follows_the_counts(name):
    pytest.importorskip("triton")
    recipe = load_recipe(name)
    backbone = Backbone(synthetic.architecture(recipe.model.backbone), synthetic.word_tokenizer())
    step = list(map(backbone.featurizer(recipe.model), synthetic.questions(synthetic.LENGTHS["reclor"], False, 8)))
    for row in operations.layer_rows(recipe.model, backbone, [step]):
        reader = empty_reader(replace(recipe.model, attention=row["attention"]), memory_plan.first_layers(backbone, 1))
        shape = memory_plan.Footprint.of(reader, step[0]).model
        assert step_time.layer_operations(shape) == pytest.approx(row["operations"], rel=0.2)
        traffic = step_time.layer_traffic(shape, row["tokens"], step_time.mean_length(step), "bf16")
        assert traffic == pytest.approx(row["traffic_bytes"], rel=0.2)
