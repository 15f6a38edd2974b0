from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.datasets import logic
from mcreason.inference.explain import explain
from mcreason.modeling.config import CEGIConfig, DaGATNConfig
from mcreason.modeling.evidence.relevance import Sentences
from mcreason.modeling.heads.cegi import squash

QUESTION = Question(
    "q",
    "  If the door is open,\n\tthe  lamp is hot; but the pump is dry because the road is wet. ",
    "What follows?",
    ("The lamp is hot.", " Cold,  unless  open", "The pump is wet."),
    label=0,
    evidence=("A lamp is hot", " It is  open, so it is wet.", "The road is dry."),
)
OWN = replace(QUESTION, option_evidence=(("It is hot, so it is on.", "Yes."), (), ("A pump  is wet.",)))


def explained(model, question=QUESTION):
    return explain(model, [question]).explanations[0]


def answer(model, question):
    return next(model.answer([question])).probabilities


def joined(runs, cut=None):
    return "".join(run.text for run in runs if cut in (None, run.kind == "cut"))


def calls(model, module, question=QUESTION):
    """The inputs and the output of one of the model's modules, as it answers."""
    seen = []
    with module.register_forward_hook(lambda _, inputs, output: seen.append((inputs, output))):
        answer(model, question)
    return seen[0]


@pytest.mark.parametrize("kind", ["deberta-v2", "roberta", "bert"])
def test_units_are_the_users_own_text_with_what_joins_them(untrained, kind):
    found = explained(untrained(kind=kind))
    assert [(unit.delimiters, unit.joined_by, unit.text, unit.segment) for unit in found.options[1].units] == [
        ("If", None, "the door is open", "passage"),
        (",", "punctuation", "the  lamp is hot", "passage"),
        ("; but", "connective", "the pump is dry", "passage"),
        ("because", "connective", "the road is wet", "passage"),
        (".", "punctuation", "What follows?", "question"),
        ("", "punctuation", "Cold", "option"),
        (", unless", "connective", "open", "option"),
        ("", "punctuation", "A lamp is hot  It is  open", "evidence"),
        (", so", "connective", "it is wet", "evidence"),
        (".", "punctuation", "The road is dry", "evidence"),
    ]
    assert not found.cut


@pytest.mark.parametrize("kind", ["deberta-v2", "roberta", "bert"])
@pytest.mark.parametrize("length", [16, 23, 37, 48, 56, 200])
def test_what_is_not_marked_as_cut_is_what_the_model_read(untrained, kind, length):
    model = untrained(kind=kind, max_length=length)
    found = explained(model)
    texts = [found.passage, found.asked, *(each.runs for each in [*found.options, *found.evidence])]
    assert list(map(joined, texts)) == [QUESTION.context, QUESTION.question, *QUESTION.options, *QUESTION.evidence]
    passage, asked, *rest = (joined(runs, cut=False) for runs in texts)
    read = Question("q", passage, asked, tuple(rest[:3]), evidence=tuple(rest[3:]))
    assert list(map(model.reader.backbone.tokenizer.decode, model.featurizer(read)["input_ids"])) == list(
        map(model.reader.backbone.tokenizer.decode, model.featurizer(QUESTION)["input_ids"])
    )
    assert bool(found.cut) == any(joined(runs, cut=True) for runs in texts) == (length < 200)


@pytest.mark.parametrize("head", ["plain", "dagatn", "cegi"])
@pytest.mark.parametrize("kind", ["deberta-v2", "roberta", "bert"])
def test_odd_texts(untrained, head, kind):
    model = untrained(head, kind, max_length=32)
    for text in (
        "",
        " \n",
        "...",
        "because",
        "门开着，灯就热。" * 9,
        "e\u0301 \u200b🙂,\xa0[SEP]\x00 so\x1f(x).",
        "x" * 999,
    ):
        for question in (
            Question("q", text, text, (text, ""), evidence=(text, "", text)),
            replace(QUESTION, context=text),
        ):
            found = explained(model, question)
            assert (joined(found.passage), joined(found.options[0].runs)) == (text, question.options[0])
            assert tuple(joined(piece.runs) for piece in found.evidence) == question.evidence
            if head == "dagatn":
                counts = [len(row) for row in model.featurizer(question)["connectives"]]
                assert [len(option.units) for option in found.options] == counts


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("graph", ["connective", "punctuation"])
def test_attention_is_eq_6_on_each_layers_real_input(untrained, graph, steps):
    model = untrained(dagatn=DaGATNConfig(steps=steps))
    units = [unit for option in explained(model).options for unit in option.units]
    edge_before = [unit.joined_by == graph for unit in units] + [False]
    for step, layer in enumerate(getattr(model.reader.head.graphs, graph).layers):
        (nodes, _), _ = calls(model, layer)
        projected = layer.project(nodes).unflatten(1, (layer.heads, -1))
        for i, unit in enumerate(units):
            heard = [i - 1] * edge_before[i] + [i] + [i + 1] * edge_before[i + 1]
            raw = (projected[i] * layer.attend[0]).sum(-1) + (projected[heard] * layer.attend[1]).sum(-1)
            wanted = dict(zip(heard, F.leaky_relu(raw, 0.2).softmax(0).mean(1).tolist(), strict=True))
            shown = unit.attention[graph][step]
            assert [shown.previous, shown.own, shown.next] == pytest.approx(
                [wanted.get(i - 1), wanted[i], wanted.get(i + 1)], abs=1e-5
            )


def test_the_option_graphs_attention_is_eq_6_too(untrained):
    model = untrained(dagatn=DaGATNConfig(steps=2, option_edges=True), evidence_position="first")
    found = explained(model, OWN)
    for step, layer in enumerate(model.reader.head.graphs.option.layers):
        (nodes, _), _ = calls(model, layer, OWN)
        chains = layer.project(nodes).unflatten(1, (layer.heads, -1)).split([len(each.units) for each in found.options])
        for option, projected in zip(found.options, chains, strict=True):
            own = [i for i, unit in enumerate(option.units) if unit.segment == "option"]
            context = [i for i, unit in enumerate(option.units) if unit.segment not in ("question", "option")]
            for i, unit in enumerate(option.units):
                others = [i, *(context if i in own else own if i in context else [])]
                raw = (projected[i] * layer.attend[0]).sum(-1) + (projected[others] * layer.attend[1]).sum(-1)
                wanted = dict(zip(others, F.leaky_relu(raw, 0.2).softmax(0).mean(1).tolist(), strict=True))
                assert unit.option_attention[step] == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("kind", ["roberta", "llama"])
@pytest.mark.parametrize("layout", ["separate", "shared"])
@pytest.mark.parametrize("position", ["last", "first"])
def test_units_are_the_models_own_in_its_order(untrained, kind, layout, position):
    model = untrained(kind=kind, layout=layout, evidence_position=position)
    found, features = explained(model, OWN), model.featurizer(OWN)
    for option, tokens, units in zip(found.options, features["input_ids"], features["units"], strict=True):
        members = [
            [token for token, unit in zip(tokens, units, strict=True) if unit == n] for n in range(max(units) + 1)
        ]
        decoded = map(model.reader.backbone.tokenizer.decode, members)
        assert [unit.text.split() for unit in option.units] == [text.split() for text in decoded]
    order = list(dict.fromkeys(unit.segment for unit in found.options[0].units))
    asked, known = ["question", "option"], ["evidence", "option_evidence"]
    assert order == ["passage", *(asked + known if position == "last" else known + asked)]
    # An option's own evidence before the question gives that another number in each chain.
    assert [run.unit for run in found.asked] == [4 if position == "last" else None]


@pytest.mark.parametrize("position", ["last", "first"])
@pytest.mark.parametrize("length", [16, 40, 52, 60, 72, 200])
def test_an_options_own_evidence_is_marked_as_cut_where_the_model_lost_it(untrained, position, length):
    model = untrained("plain", max_length=length, evidence_position=position)
    found = explained(model, OWN)
    assert [(piece.option, joined(piece.runs)) for piece in found.evidence] == list(
        zip([None, None, None, 0, 0, 2], OWN.all_evidence, strict=True)
    )
    features = model.featurizer(OWN)
    for index, (tokens, segments) in enumerate(zip(features["input_ids"], features["segments"], strict=True)):
        read = model.reader.backbone.tokenizer.decode([t for t, s in zip(tokens, segments, strict=True) if s == 4])
        shown = " ".join(joined(piece.runs, cut=False) for piece in found.evidence if piece.option in (None, index))
        assert shown.split() == read.split()
    assert all((piece.without is None) == (not joined(piece.runs, cut=False)) for piece in found.evidence)


@pytest.mark.parametrize(
    "head, kind, settings",
    [
        ("plain", "deberta-v2", {}),
        ("dagatn", "roberta", {"layout": "shared", "evidence_position": "first"}),
        ("cegi", "llama", {"layout": "shared"}),
        ("cegi", "nli-deberta-v2", {"entailment": True, "gate": 0.1, "evidence_position": "first"}),
    ],
)
def test_each_piece_of_an_options_own_is_left_out_alone(untrained, head, kind, settings):
    model = untrained(head, kind, **settings)
    found = explained(model, OWN)
    for piece, text in zip(found.evidence, OWN.all_evidence, strict=True):
        shared, *own = (tuple(each for each in texts if each != text) for texts in (OWN.evidence, *OWN.option_evidence))
        wanted = answer(model, replace(OWN, evidence=shared, option_evidence=tuple(own)))
        assert piece.without == pytest.approx(wanted, abs=1e-6) and wanted != found.probabilities
    assert found.probabilities == pytest.approx(answer(model, OWN), abs=1e-6)
    assert found.without_evidence == pytest.approx(answer(model, OWN.without_evidence()), abs=1e-6)


@pytest.mark.parametrize("head", ["dagatn", "cegi"])
def test_without_the_head_is_what_the_entailment_logit_answers_alone(untrained, head):
    gated = untrained(head, "nli-deberta-v2", entailment=True, gate=0.5)
    alone = untrained("plain", "nli-deberta-v2", entailment=True)
    gated.temperature = alone.temperature = 0.5
    found = explained(gated)
    assert found.without_head == pytest.approx(answer(alone, QUESTION), abs=1e-6)
    assert found.without_head != pytest.approx(found.probabilities, abs=1e-3)
    assert explained(alone).without_head is None


def test_another_threads_answer_does_not_get_into_an_explanation(untrained):
    model = untrained(evidence=())
    wanted, other = explained(model), [next(logic.generate("dev"))]

    def probabilities(features, real=model.probabilities):
        rows = real(features)
        if model.reader.head._forward_hooks and other:  # it is being traced
            with ThreadPoolExecutor(1) as pool:
                pool.submit(answer, model, other.pop()).result()
        return rows

    model.probabilities = probabilities
    assert explained(model) == wanted and not other


def test_a_view_that_the_page_lacks_is_refused(untrained):
    model = untrained("plain")
    model.reader.head.page_view = "maps"
    with pytest.raises(UserError, match="'maps', and must be None, graphs or routing"):
        explained(model)


def test_pooled_is_the_weight_of_a_units_tokens(untrained):
    model = untrained()
    (_, _, segments), _ = calls(model, model.reader.head.answer)
    _, logits = calls(model, model.reader.head.answer.weigh)
    units = torch.tensor(model.featurizer(QUESTION)["units"][2])
    segments, powers = segments[2, : len(units)], logits[2, : len(units), 0].exp()
    for number, unit in enumerate(explained(model).options[2].units):
        pool = torch.isin(segments, torch.tensor([1, 4] if unit.segment in ("passage", "evidence") else [2, 3]))
        assert unit.pooled == pytest.approx(float(powers[units == number].sum() / powers[pool].sum()), abs=1e-5)
        assert unit.even == pytest.approx(float((units == number).sum() / pool.sum()), abs=1e-5)
        assert unit.pool == ("context" if unit.segment in ("passage", "evidence") else "asked")


def test_the_couplings_shown_make_the_capsules_that_gave_the_answer(untrained):
    model = untrained("cegi")
    with torch.no_grad():
        model.reader.head.vote.weight *= 20  # so that the rounds of routing differ
    capsules = [option.capsule for option in explained(model).options]
    _, votes = calls(model, model.reader.head.vote)
    _, scores = calls(model, model.reader.head)
    couplings = torch.tensor(
        [[each.couplings[name] for name in ("passage", "question", "option")] for each in capsules]
    )
    assert couplings.std() > 0.01
    rebuilt = squash((couplings.flatten(1)[..., None] * votes).mean(1) * len(capsules)).norm(dim=-1)
    assert [each.length for each in capsules] == pytest.approx(rebuilt.tolist(), abs=1e-5)
    assert [each.length for each in capsules] == pytest.approx(scores[0].exp().tolist(), abs=1e-5)
    assert list(explained(model, replace(QUESTION, context="")).options[0].capsule.couplings) == ["question", "option"]


def test_variants_show_only_what_they_have(untrained):
    units = explained(untrained(dagatn=DaGATNConfig(graph="convolution"))).options[0].units
    assert {len(steps) for unit in units for steps in unit.attention.values()} == {0}
    for model in untrained("plain"), untrained("cegi", cegi=CEGIConfig(capsule=False)):
        assert {(option.units, option.capsule) for option in explained(model).options} == {(None, None)}


@pytest.mark.parametrize("head", ["plain", "dagatn", "cegi"])
def test_probabilities_are_the_models_with_and_without_each_piece(untrained, head):
    model = untrained(head)
    found = explained(model)
    first, second, third = QUESTION.evidence
    rests = (first, second, third), (second, third), (first, third), (first, second), ()
    shown = [found.probabilities, *(piece.without for piece in found.evidence), found.without_evidence]
    for probabilities, rest in zip(shown, rests, strict=True):
        assert probabilities == pytest.approx(answer(model, replace(QUESTION, evidence=rest)), abs=1e-6)
    assert all(row != pytest.approx(shown[0], abs=1e-5) for row in shown[1:])
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.reader.head.modules())


def test_evidence_that_was_cut_costs_no_pass_and_moves_up_into_freed_room(untrained):
    model = untrained("plain", max_length=80)
    facts = tuple(f"Fact {number} is so." for number in range(1000))
    found = explained(model, replace(QUESTION, evidence=facts))
    read = [piece.without is not None for piece in found.evidence]
    assert 0 < sum(read) < 10 and read == sorted(read, reverse=True)
    assert found.evidence[0].without == pytest.approx(answer(model, replace(QUESTION, evidence=facts[1:])), abs=1e-6)


def test_filters_and_the_limit_count_what_they_leave_out(untrained):
    model = untrained("plain", evidence=())
    with torch.no_grad():
        model.reader.head.score[-1].weight *= 1000  # so that some answers are sure
    questions = [replace(each, label=None) if n % 9 == 0 else each for n, each in enumerate(logic.generate("dev", 40))]
    answers = list(model.answer(questions))
    wrong = [n for n, each in enumerate(answers, 1) if each.question.label not in (None, each.prediction)]
    unsure = [n for n, each in enumerate(answers, 1) if max(each.probabilities) < 0.7]
    assert 3 < len(wrong) < 35 and 3 < len(unsure) < 40

    def chosen(**settings):
        page = explain(model, iter(questions), **settings)
        return [each.number for each in page.explanations], page.left_out

    assert chosen(only="wrong", limit=None) == (wrong, (35 - len(wrong), 5, 0))
    assert chosen(only="unsure") == (unsure, (40 - len(unsure), 0, 0))
    assert chosen(only="unsure", limit=3) == (unsure[:3], (unsure[2] - 3, 0, 40 - unsure[2]))
    assert chosen(limit=33) == (list(range(1, 34)), (0, 0, 7))


def test_questions_past_the_limit_get_neither_evidence_nor_an_answer(untrained):
    model, asked = untrained("plain"), []
    model.sources = {"given": lambda questions: asked.extend(questions) or [Sentences() for _ in questions]}
    page = explain(model, logic.generate("dev"), limit=2)
    assert len(asked) == 2
    assert page.summary == "Showing 2 of 200 questions. Left out: 198 past the limit."


@pytest.mark.parametrize(
    "settings, message", [({"only": "bad"}, "one of all"), ({"limit": 0}, "at least 1"), ({"only": "wrong"}, "a label")]
)
def test_refusals(untrained, settings, message):
    with pytest.raises(UserError, match=message):
        explain(untrained("plain"), [replace(QUESTION, label=None)], **settings)
