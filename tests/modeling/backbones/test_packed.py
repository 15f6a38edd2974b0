import random

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoConfig, AutoModel, AutoTokenizer

from mcreason.modeling.backbones import packed
from mcreason.modeling.backbones.families.bert import Bert
from mcreason.modeling.backbones.families.deberta import Deberta
from mcreason.modeling.backbones.families.deberta_v2 import DebertaV2
from mcreason.modeling.backbones.families.roberta import Roberta
from mcreason.modeling.kernels import linear, sdpa_attention, sequences
from mcreason.modeling.kernels.sequences import PackedSequences, Padding, sees

FAMILIES = {name: family for family in (Deberta(), DebertaV2(), Bert(), Roberta()) for name in family.model_types}
RELATIVE = {"relative_attention": True, "pos_att_type": "c2p|p2c", "position_biased_input": False}
BUCKETS = {"position_buckets": 8, "max_relative_positions": 20}
KINDS = {
    "v1": ("deberta", {**RELATIVE, "max_relative_positions": -1}),
    "v1-clamped": ("deberta", {**RELATIVE, "max_relative_positions": 6, "type_vocab_size": 2}),
    "v2": ("deberta-v2", {**RELATIVE, "max_relative_positions": 6, "position_biased_input": True}),
    "v2-absolute": ("deberta-v2", {}),
    "v2-convolution": ("deberta-v2", {**RELATIVE, **BUCKETS, "conv_kernel_size": 3, "conv_act": "gelu"}),
    "v2-groups": ("deberta-v2", {**RELATIVE, "conv_kernel_size": 5, "conv_groups": 2}),
    "v3": ("deberta-v2", {**RELATIVE, **BUCKETS, "share_att_key": True, "norm_rel_ebd": "layer_norm"}),
    "roberta": ("roberta", {}),
    "xlm-roberta": ("xlm-roberta", {}),
    "camembert": ("camembert", {}),
    "bert": ("bert", {}),
}
BACKENDS = {"cpu": "cpu", "cuda": "sdpa", "meta": "sdpa"}
MAIN_KINDS = ["v1", "v3", "roberta", "bert"]
SIZES = {"vocab_size": 50, "hidden_size": 24, "num_attention_heads": 3, "intermediate_size": 32, "num_hidden_layers": 2}


@pytest.fixture(params=["cpu", "cpu-sdpa", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """`cpu-sdpa` runs the GPU's attention on the CPU."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("it needs a real GPU: make test-gpu")
    if request.param == "cpu-sdpa":
        monkeypatch.setitem(BACKENDS, "cpu", "sdpa")
    return request.param.removesuffix("-sdpa")


def encode(model, ids, types, lengths, positions=None, owners=None, **options):
    """`packed.encode` from padded tensors to a padded one."""
    padding = Padding(lengths, ids.shape[1], ids.device)
    marks = [] if positions is None else [positions[padding.real], owners[padding.real]]
    inputs = (
        padding.pack(ids),
        None if types is None else padding.pack(types),
        PackedSequences(lengths, ids.device, *marks),
    )
    options = {"attention": BACKENDS[ids.device.type]} | options
    return padding.pad(packed.encode(model, FAMILIES[model.config.model_type], *inputs, **options))


def tiny(kind, device="cpu"):
    model_type, options = KINDS[kind]
    torch.manual_seed(0)
    model = AutoModel.from_config(AutoConfig.for_model(model_type, max_position_embeddings=64, **SIZES, **options))
    with torch.no_grad():
        for parameter in model.parameters():  # large enough that positions and biases matter
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model.to(device).eval()


def batch(model, lengths, spare=0):
    """Random ids, with the padding id inside the text and other ids in the padding."""
    generator = torch.Generator().manual_seed(sum(lengths))
    shape = len(lengths), max(lengths) + spare
    ids = torch.randint(model.config.vocab_size, shape, generator=generator)
    types = torch.randint(max(model.config.type_vocab_size, 1), shape, generator=generator)
    return ids.to(model.device), types.to(model.device), lengths


def stock(model, ids, types, lengths):
    mask = (torch.arange(ids.shape[1]) < torch.tensor(lengths)[:, None]).to(ids.device)
    return model(input_ids=ids, token_type_ids=types, attention_mask=mask.long()).last_hidden_state * mask[..., None]


def shared_batch(model, questions):
    """Each question is the size of its shared part and of each option. Odd options have gaps in their positions."""
    rows = []
    for shared, *options in questions:
        marks = [(1 + i + 3 * (i > 4), 0) for i in range(shared)]
        for owner, size in enumerate(options, 1):
            marks += [(0, owner)] + [(shared + 4 + 9 * (owner % 2) + i, owner) for i in range(size - 1)]
        rows.append(torch.tensor(marks))
    positions, owners = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).unbind(2)
    return *batch(model, [len(row) for row in rows]), positions, owners


def stock_shared(model, ids, types, lengths, positions, owners):
    real = torch.arange(ids.shape[1]) < torch.tensor(lengths)[:, None]
    visible = sees(owners, owners) & real[:, None] & real[:, :, None] | torch.eye(ids.shape[1], dtype=torch.bool)
    family, inputs = FAMILIES[model.config.model_type], {"input_ids": ids, "token_type_ids": types}
    positions, visible, real = (x.to(ids.device) for x in (positions, visible, real))
    if isinstance(family, Bert):
        positions = positions + family.first_position(model.config)
        return model(**inputs, position_ids=positions, attention_mask=visible[:, None])[0] * real[..., None]
    return family.run_shared(model, inputs, positions, visible) * real[..., None]


def results(forward, model, inputs, autocast=None, **options):
    """The output, and each parameter's gradient of a fixed random mixture of it."""
    model.zero_grad()
    with torch.autocast(model.device.type, autocast, enabled=autocast is not None):
        output = forward(model, *inputs, **options).float()
    mixture = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output.device)
    ((output * mixture).sum() / output.numel() ** 0.5).backward()
    return {"output": output.detach()} | {n: p.grad.float() for n, p in model.named_parameters() if p.grad is not None}


def assert_agree(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def set_dropout(model, p):
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = p


@pytest.mark.parametrize("kind", KINDS)
def test_outputs_and_gradients_agree_with_stock(kind, device):
    model = tiny(kind, device)
    rng = random.Random(0)
    drawn = [[rng.randint(1, 60) for _ in range(rng.randint(2, 6))] for _ in range(3)]
    for number, lengths in enumerate([[1], [1, 60, 2], [16, 16], *drawn]):
        ids, types, _ = batch(model, lengths, spare=number % 3)
        inputs = ids, types if number % 2 else None, lengths
        assert_agree(results(encode, model, inputs), results(stock, model, inputs))


@pytest.mark.parametrize("kind", KINDS)
def test_the_shared_layout_agrees_with_stock_under_a_mask(kind, device, monkeypatch):
    monkeypatch.setattr(sequences, "GROUP_TOKENS", 12)
    model = tiny(kind, device)
    for questions in [[(3, 2)], [(9, 4, 5), (20, 7, 1, 4, 15, 3, 3), (0, 8, 9), (6,)]]:
        inputs = shared_batch(model, questions)
        assert_agree(results(encode, model, inputs), results(stock_shared, model, inputs))


@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_onednn_agrees_with_stock(kind, monkeypatch):
    calls, product = [], linear._onednn
    monkeypatch.setattr(linear, "onednn_is_faster", lambda: True)
    monkeypatch.setattr(linear, "_onednn", lambda *tensors: calls.append(None) or product(*tensors))
    model = tiny(kind)
    inputs = batch(model, [9, 25])
    assert_agree(results(encode, model, inputs, checkpointing=True), results(stock, model, inputs))
    assert len(calls) >= 3 * 4 * SIZES["num_hidden_layers"]


@pytest.mark.parametrize(
    ("name", "capability", "chosen"),
    [("AMD EPYC 9654", "AVX512", True), ("AMD EPYC 7763", "AVX2", False), ("Intel Xeon Gold 6248", "AVX512", False)],
)
def test_onednn_is_chosen_by_the_cpu(name, capability, chosen, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": name})
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    assert linear.onednn_is_faster.__wrapped__() == chosen


@pytest.mark.parametrize("kind", ["v1", "v1-clamped", "v2", "v2-convolution", "v2-groups", "v3"])
def test_debertas_layers_under_plain_positions_are_the_stock_model(kind):
    model = tiny(kind)
    inputs = batch(model, [30, 7])
    positions = torch.arange(30).expand(2, 30)
    assert_agree(stock_shared(model, *inputs, positions, torch.zeros_like(positions)), stock(model, *inputs))


@pytest.mark.parametrize("kind", ["v1", "v2-convolution", "roberta"])
def test_the_order_of_options_moves_nothing(kind, device):
    model = tiny(kind, device)
    ids, types, lengths, positions, owners = shared_batch(model, [(4, 3, 3, 3)])
    positions[0, 4:] = torch.tensor([0, 5, 6] * 3)
    order = torch.tensor([0, 1, 2, 3, 10, 11, 12, 4, 5, 6, 7, 8, 9])
    moved = encode(model, ids[:, order], types[:, order], lengths, positions, owners)
    assert_agree(moved, encode(model, ids, types, lengths, positions, owners)[:, order])


@pytest.mark.parametrize("attention", ["cpu", "sdpa"])
def test_memory_is_linear_in_the_number_of_options(attention):
    model = tiny("v3").train()
    few, many = (
        saved_bytes(encode, model, shared_batch(model, [(10, *[16] * options)]), attention=attention)
        for options in (16, 64)
    )
    assert many < 4.2 * few


@pytest.mark.parametrize("attention", ["cpu", "sdpa"])
@pytest.mark.parametrize(
    ("huge", "small"),
    [((40, *[8] * 300), (40, 70, 70)), ((4, 400, 400), (4, *[30] * 8)), ((400,), (12,))],
    ids=["many options", "long options", "separate"],
)
def test_one_huge_question_does_not_multiply_the_memory_of_its_neighbours(attention, huge, small, monkeypatch):
    monkeypatch.setattr(sdpa_attention, "SMALL_AREA", 0)
    model = tiny("v3").train()

    def kept(questions):
        inputs = shared_batch(model, questions) if len(huge) > 1 else batch(model, [size for (size,) in questions])
        return saved_bytes(encode, model, inputs, attention=attention)

    assert kept([huge, *[small] * 30]) < 2 * (kept([huge]) + kept([small] * 30))


@pytest.mark.parametrize("kind", ["v1", "roberta"])
def test_sdpa_agrees_with_stock_when_it_splits_an_uneven_batch(kind, monkeypatch):
    monkeypatch.setattr(sdpa_attention, "SMALL_AREA", 0)
    monkeypatch.setattr(sdpa_attention, "MAX_PADDING", 1.2)
    monkeypatch.setattr(sequences, "GROUP_TOKENS", 12)
    model = tiny(kind)
    inputs = batch(model, [3, 60, 1, 4, 58, 20])
    assert_agree(results(encode, model, inputs, attention="sdpa"), results(stock, model, inputs))
    inputs = shared_batch(model, [(9, 8, 7), (20, 7, 1, 4, 15, 3, 3), (2, 8, 9), (6,)])
    assert_agree(results(encode, model, inputs, attention="sdpa"), results(stock_shared, model, inputs))


def test_sdpa_never_goes_to_cudnn_and_leaves_the_switch_as_it_was(monkeypatch):
    allowed, attend = [], sdpa_attention.scaled_dot_product_attention

    def watched(*arguments, **options):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*arguments, **options)

    monkeypatch.setattr(sdpa_attention, "scaled_dot_product_attention", watched)
    model = tiny("v1")
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH]):
        for inputs in batch(model, [64, 9]), shared_batch(model, [(5, 2, 2)]):
            encode(model, *inputs, attention="sdpa")
        assert torch.backends.cuda.cudnn_sdp_enabled()
    assert allowed == [False] * 4


@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_adapters_take_part_and_each_gets_its_gradient(kind, device):
    from peft import LoraConfig, inject_adapter_in_model

    model = tiny(kind, device)
    linears = [name for name, module in model.named_modules() if linear.is_bare(module) and "pooler" not in name]
    inject_adapter_in_model(LoraConfig(r=2, target_modules=linears, init_lora_weights=False), model)
    inputs = batch(model, [9, 25])
    ours = results(encode, model.eval(), inputs)
    assert len(ours) == 1 + 2 * len(linears)
    assert_agree(ours, results(stock, model, inputs))


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_backward_stops_at_the_lowest_trained_layer(kind, checkpointing):
    model = tiny(kind).requires_grad_(False)
    model.encoder.layer[1].requires_grad_(True)
    tracked = []
    model.encoder.layer[0].output.dense.register_forward_hook(lambda *call: tracked.append(call[2].requires_grad))
    inputs = batch(model, [9, 25])
    ours = results(encode, model, inputs, checkpointing=checkpointing)
    assert tracked == [False]
    assert_agree(ours, results(stock, model, inputs))


@pytest.mark.parametrize("kind", ["v1", "v3"])
def test_relative_positions_reach_past_the_stated_maximum(kind, device):
    model = tiny(kind, device)
    inputs = batch(model, [150, 70])
    assert_agree(results(encode, model, inputs), results(stock, model, inputs))


@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_inference_agrees_and_padding_is_zero(kind, device):
    model = tiny(kind, device)
    inputs = batch(model, [5, 30], spare=2)
    with torch.inference_mode():
        output = encode(model, *inputs, checkpointing=True)
        assert_agree(output, stock(model, *inputs))
    assert not output[0, 5:].any() and not output[1, 30:].any()


@pytest.mark.parametrize("kind", MAIN_KINDS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("whole", [False, True], ids=["autocast", "cast"])
def test_16_bits_stay_within_their_rounding_error(kind, dtype, whole, device):
    model = tiny(kind, device)
    inputs = batch(model, [1, 33, 20])
    exact = results(stock, model, inputs)
    model, autocast = (model.to(dtype), None) if whole else (model, dtype)
    ours = results(encode, model, inputs, autocast)
    assert ours.keys() == exact.keys()
    for name, expected in exact.items():  # the floor is for keys' biases, whose true gradient is zero
        assert (ours[name] - expected).norm() < 8 * torch.finfo(dtype).eps * (expected.norm() + 0.05), name
    training = results(encode, model.train(), inputs, autocast, checkpointing=True)
    assert all(value.isfinite().all() for value in training.values())


@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_the_seed_fixes_dropout_with_and_without_checkpointing(kind, device):
    model = tiny(kind, device).train()
    inputs = batch(model, [9, 25, 1])

    def run(seed, checkpointing):
        torch.manual_seed(seed)
        return results(encode, model, inputs, checkpointing=checkpointing)

    plain = run(0, False)
    torch.testing.assert_close(run(0, True), plain, atol=1e-6, rtol=1e-5)
    assert not torch.allclose(run(1, False)["output"], plain["output"], atol=0.01)


@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_each_dropout_layer_acts_where_it_does_in_stock(kind):
    """A probability of 1 makes a layer's mask certain, so the two can be compared exactly."""
    model = tiny(kind).train()
    inputs = batch(model, [9, 25])
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Dropout):
            set_dropout(model, 0.0)
            module.p = 1.0
            torch.testing.assert_close(encode(model, *inputs), stock(model, *inputs), atol=1e-4, rtol=0, msg=name)


@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_nothing_is_read_back_from_the_device(kind):
    """The meta device holds no values, so any read from it raises."""
    model = tiny(kind, "meta").train()
    for inputs in batch(model, [9, 25]), shared_batch(model, [(5, 2, 2), (15, 5, 5)]):
        output = encode(model, *inputs)
        output.sum().backward()
        assert output.shape == (2, 25, SIZES["hidden_size"])


def saved_bytes(forward, model, inputs, **options):
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward(model, *inputs, **options)
    return sum(storage.nbytes() for storage in storages.values())


@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_less_is_kept_for_backward_than_in_stock_even_without_padding(kind):
    model = tiny(kind).train()
    inputs = batch(model, [40] * 4)
    ours = saved_bytes(encode, model, inputs)
    assert ours < saved_bytes(stock, model, inputs)
    assert saved_bytes(encode, model, inputs, checkpointing=True) < ours / 4


@pytest.mark.parametrize(
    ("model_type", "options", "reason"),
    [
        ("bert", {"is_decoder": True}, "decoder"),
        ("bert", {"position_embedding_type": "relative_key"}, "absolute"),
        ("deberta", {**RELATIVE, "pos_att_type": "c2p"}, "p2c"),
        ("deberta", {**RELATIVE, "talking_head": True}, "talking"),
        ("deberta-v2", {**RELATIVE, "embedding_size": 16}, "embeddings"),
    ],
)
def test_other_configurations_are_refused_with_a_reason(model_type, options, reason):
    config = AutoConfig.for_model(model_type, **SIZES, **options)
    assert reason in FAMILIES[model_type].unsupported(config)


@pytest.mark.parametrize(
    ("lengths", "marks", "message"),
    [
        ([3, 0], [], "one or more tokens"),
        ([3], [[0, 1], [0, 0]], "each of 3 tokens"),
        ([2], [[0, -1], [0, 0]], "negative"),
        ([3], [[0, 1, 2], [0, 1, 0]], "shared tokens must come first"),
    ],
)
def test_a_packing_that_cannot_be_is_refused(lengths, marks, message):
    with pytest.raises(ValueError, match=message):
        PackedSequences(lengths, torch.device("cpu"), *torch.tensor(marks))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cross-encoder/nli-deberta-v3-xsmall", "distilbert/distilroberta-base"])
def test_pretrained_models_agree_with_stock(name):
    model = AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    text = "The ferry sails only if the wind drops. It has not dropped, so the island's bakers must wait for flour. "
    tokens = AutoTokenizer.from_pretrained(name)([text * 8, text, ""], padding=True, return_tensors="pt")
    lengths = tokens["attention_mask"].sum(1).tolist()
    assert max(lengths) > 160  # well into DeBERTa 3's logarithmic buckets
    inputs = tokens["input_ids"], tokens.get("token_type_ids"), lengths
    assert_agree(results(encode, model, inputs), results(stock, model, inputs))
