"""The Triton kernels against plain twins. Each check takes a device first, and runs on a GPU or in the interpreter."""

import random
from functools import partial

import numpy as np
import torch
from torch.nn.functional import layer_norm
from transformers import AutoConfig, AutoModel

from mcreason.modeling.backbones import packed
from mcreason.modeling.backbones.families import family_of
from mcreason.modeling.kernels import trial
from mcreason.modeling.kernels.fused.masks import draw
from mcreason.modeling.kernels.fused.norm import add_and_normalize
from mcreason.modeling.kernels.fused.self_attention import triton_attention
from mcreason.modeling.kernels.relative import Distances, Positions
from mcreason.modeling.kernels.sequences import PackedSequences, sees

TOLERANCE = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 3e-2}
"""The error allowed in a tensor, as a share of its norm."""
NEXT_TO_NOTHING = 2**-24
"""A rate of dropout that takes the same compiled kernels as a real one."""
RELATIVE = {"relative_attention": True, "pos_att_type": "c2p|p2c", "position_biased_input": False}
MODELS = {
    "v1": ("deberta", RELATIVE),
    "v3": ("deberta-v2", {**RELATIVE, "position_buckets": 32, "share_att_key": True, "norm_rel_ebd": "layer_norm"}),
    "v2-convolution": ("deberta-v2", {**RELATIVE, "conv_kernel_size": 3}),
    "roberta": ("roberta", {}),
    "bert-relu": ("bert", {"hidden_act": "relu"}),
}


def upcast_bf16():
    """Triton's interpreter multiplies the bits of bf16 values as integers. Have it multiply in fp32, as a GPU sums."""
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    dot = InterpreterBuilder.create_dot

    def upcast(x):
        if x.dtype.scalar != tl.bfloat16:
            return x
        return TensorHandle((x.data.astype("uint32") << 16).view("float32"), tl.float32)

    InterpreterBuilder.create_dot = lambda self, a, b, *rest: dot(self, upcast(a), upcast(b), *rest)


def assert_near(ours, theirs, dtype, floor=0.0):
    assert ours.keys() == theirs.keys()
    errors = {
        name: float((ours[name].double() - value.double()).norm() / (value.double().norm() + floor))
        for name, value in theirs.items()
    }
    wrong = {name: error for name, error in errors.items() if not error < TOLERANCE[dtype]}
    assert not wrong, wrong


def packing_of(questions, device):
    """A question is a length or, in the shared layout, the sizes of its shared part and of each option."""
    if isinstance(questions[0], int):
        return PackedSequences(questions, torch.device(device))
    marks = []
    for shared, *options in questions:
        marks += [(1 + i, 0) for i in range(shared)]
        for owner, size in enumerate(options, 1):  # odd options have a gap in their positions
            marks += [(i and shared + i + 5 * (owner % 2), owner) for i in range(size)]
    return PackedSequences(list(map(sum, questions)), torch.device(device), *torch.tensor(marks).unbind(1))


def random_questions(seed, shared, count, longest):
    rng = random.Random(seed)
    if not shared:
        return [1, 64, *(rng.randint(2, longest) for _ in range(count))]

    def options():
        return (rng.randint(1, longest // 4) for _ in range(rng.randint(2, 6)))

    return [(0, 3, 2), *((rng.randint(1, longest // 2), *options()) for _ in range(count))]


def kept(drop, rows, columns):
    """The kernels' dropout mask, from numpy."""

    def scramble(bits):
        bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
        bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
        return bits ^ (bits >> 16)

    rows, columns = rows.numpy().astype(np.uint32), columns.numpy().astype(np.uint32)
    stream = scramble(rows * np.uint32(0x2C1B3C6D) ^ np.uint32(drop.seed))
    return torch.from_numpy(scramble(stream + columns * np.uint32(0x9E3779B9)) >> 8 >= drop.threshold)


def plain_attention(query, key, value, positions, packing, scale, p):
    """The formula itself, with the mask that the kernels would draw."""
    (drop,) = draw(p)
    heads, contexts = query.shape[1], []
    for start, length in zip(packing.starts, packing.lengths, strict=True):
        own = slice(start, start + length)
        scores = torch.einsum("iad,jad->aij", query[own], key[own])
        if positions is not None:
            columns = packing.send(packing.width + packing.positions[own] - packing.positions[own, None])

            def term(content, table, rows, columns=columns):
                return torch.einsum("iad,rad->air", content, table).gather(2, rows[columns].expand(heads, -1, -1))

            scores = scores + term(query[own], positions.keys, positions.rows[0])
            scores = scores + term(key[own], positions.queries, positions.rows[1]).mT
        visible = packing.send(sees(packing.owners[own], packing.owners[own]))
        weights = (scores * scale).masked_fill(~visible, -torch.inf).softmax(2)
        streams = torch.arange(start, start + length)[:, None] * heads + torch.arange(heads)[:, None, None]
        weights = weights * packing.send(kept(drop, streams, torch.arange(length))) * drop.gain
        contexts.append(torch.einsum("aij,jad->iad", weights, value[own]))
    return torch.cat(contexts)


def results(function, leaves, dtype):
    """The outputs of `function`, and the gradients of a fixed random mixture of them."""
    leaves = {name: leaf.detach().to(dtype(leaf)).requires_grad_() for name, leaf in leaves.items()}
    torch.manual_seed(1)
    outputs = function(**leaves)
    generator = torch.Generator().manual_seed(2)
    mixtures = [torch.randn(output.shape, generator=generator).bfloat16().to(output) for output in outputs]
    gradients = torch.autograd.grad(outputs, list(leaves.values()), mixtures)
    return dict(enumerate(output.detach() for output in outputs)) | dict(zip(leaves, gradients, strict=True))


def check_attention(device, questions, dtype, relative, p, heads, size):
    torch.manual_seed(0)
    packing, normal = packing_of(questions, device), partial(torch.randn, device=device, dtype=dtype)
    leaves = {name: normal(packing.tokens, heads, size) for name in ("query", "key", "value")}
    distances = Distances(normal(64, 1), packing.width, buckets=32, farthest=100)
    if relative:
        leaves |= {name: normal(len(distances.embeddings), heads, size) for name in ("keys", "queries")}

    def through(attend, query, key, value, **tables):
        positions = Positions(**tables, rows=distances.rows) if tables else None
        return [attend(query, key, value, positions, packing, size**-0.5, p)]

    ours = results(partial(through, triton_attention), leaves, lambda leaf: dtype)
    assert_near(ours, results(partial(through, plain_attention), leaves, lambda leaf: torch.float64), dtype)


def check_norm(device, tokens, width, dtype, p):
    torch.manual_seed(0)
    normal = partial(torch.randn, device=device)
    leaves = {"update": normal(tokens, width, dtype=dtype), "residual": normal(tokens, width) + 3}
    leaves |= {"weight": normal(width), "bias": normal(width)}

    def plain(update, residual, weight, bias):
        (drop,) = draw(p)
        mask = kept(drop, torch.arange(tokens)[:, None], torch.arange(width)).to(device)
        return [layer_norm(residual + update * mask * drop.gain, (width,), weight, bias, 1e-5)] * 2

    ours = results(partial(add_and_normalize, epsilon=1e-5, p=p), leaves, lambda leaf: leaf.dtype)
    assert (ours[0].dtype, ours[1].dtype) == (torch.float32, dtype)
    assert_near(ours, results(plain, leaves, lambda leaf: torch.float64), dtype)


def check_layer(device, questions, dtype, relative, heads, size):
    torch.manual_seed(0)
    layer = trial.TrialLayer(packing_of(questions, device), dtype, heads, size, relative)
    ours = layer.results(layer.triton, NEXT_TO_NOTHING)
    layer.dtype = torch.float32
    assert_near(ours, layer.results(layer.sdpa, 0.0), dtype)


def model_of(kind, device, heads, size, p):
    model_type, options = MODELS[kind]
    sizes = {"hidden_size": heads * size, "num_attention_heads": heads, "intermediate_size": 48, "num_hidden_layers": 2}
    torch.manual_seed(0)
    model = AutoModel.from_config(AutoConfig.for_model(model_type, vocab_size=50, **sizes, **options))
    model.pooler = None
    with torch.no_grad():
        for parameter in model.parameters():  # large enough that positions and biases matter
            parameter.add_(torch.randn_like(parameter) * (0.2 if parameter.dim() == 1 else (heads * size) ** -0.5))
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = p
    return model.to(device).train()


def model_results(model, packing, attention, dtype=torch.float32, seed=0, checkpointing=False, rows=None):
    generator = torch.Generator().manual_seed(0)
    ids = packing.send(torch.randint(2, 50, (packing.tokens,), generator=generator))
    model.zero_grad()
    torch.manual_seed(seed)
    with torch.autocast(packing.device.type, dtype, enabled=dtype != torch.float32):
        output = packed.encode(
            model,
            family_of(model.config),
            ids,
            None,
            packing,
            attention=attention,
            checkpointing=checkpointing,
            rows=rows,
        )
    output.backward(torch.randn(output.shape, generator=generator).to(output))
    return {"output": output.detach()} | {n: p.grad for n, p in model.named_parameters() if p.requires_grad}


def assert_models_near(ours, theirs, dtype):
    """The floor is for the keys' biases, whose true gradient is zero."""
    assert_near(ours, theirs, dtype, floor=0.1 * float(theirs["output"].norm()))


def check_model(device, kind, questions, dtype, trained, heads, size):
    """`trained` is `all`, `top` (layer), `lora`, `top-lora`, or `cast` for 16-bit weights, as ZeRO-2 has them."""
    from mcreason.modeling.backbones import adapters
    from mcreason.modeling.config import LoRAConfig

    model, packing = model_of(kind, device, heads, size, NEXT_TO_NOTHING), packing_of(questions, device)
    if trained == "top":
        adapters.freeze_below(model, 1)
    elif trained.endswith("lora"):
        adapters.add_lora(model, LoRAConfig(rank=2), lowest=int(trained == "top-lora"))
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(parameter, std=0.1)
    theirs = model_results(model.eval(), packing, "sdpa")
    if trained == "cast":
        ours = model_results(model.train().to(dtype), packing, "triton")
    else:
        ours = model_results(model.train(), packing, "triton", dtype)
    assert_models_near(ours, theirs, dtype)


def check_rows(device, questions, heads, size):
    """The last layer for a few tokens alone, as the plain head has it."""
    model, packing = model_of("v3", device, heads, size, 0.0), packing_of(questions, device)
    run = partial(model_results, model, packing, rows=packing.send(torch.tensor([0, packing.tokens - 2])))
    assert_models_near(run("triton"), run("sdpa"), torch.float32)


def check_dropout_repeats(device, questions, dtype, heads, size):
    model, packing = model_of("v1", device, heads, size, 0.3), packing_of(questions, device)
    run = partial(model_results, model, packing, "triton", dtype)
    first = run()
    assert_models_near(run(checkpointing=True), first, dtype)
    assert (run(seed=1)["output"] - first["output"]).norm() > 0.1 * first["output"].norm()


def check_gradient_with_dropout(device, questions, heads, size):
    """Along a random direction, the loss changes as the gradient says: backward has all four of forward's masks."""
    torch.manual_seed(0)
    layer = trial.TrialLayer(packing_of(questions, device), torch.float32, heads, size, True)
    torch.manual_seed(1)
    gradients = layer.results(layer.triton, 0.3)
    for name in "input", "distances", "tables", "mix", "down":
        leaf, gradient = layer.leaves[name], gradients[f"the gradient of {name}"]
        direction, losses = gradient * (2e-3 * leaf.detach().norm() / gradient.norm()), []
        for sign in 1, -1:
            layer.leaves[name] = leaf.detach() + sign * direction
            torch.manual_seed(1)
            losses.append(float((layer.triton(0.3).detach().double() * layer.d_output).sum()))
        layer.leaves[name] = leaf
        ratio = (losses[0] - losses[1]) / 2 / float((gradient * direction).sum())
        assert abs(ratio - 1) < 0.02, (name, ratio)
