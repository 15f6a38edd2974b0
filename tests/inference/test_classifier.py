import json
from dataclasses import replace
from functools import partial

import pytest
from stock_scores import QUESTIONS, entailment_logits, largest_difference, pair_tokenizer, save_classifier
from transformers import AutoModelForSequenceClassification, AutoTokenizer, ByT5Tokenizer

import mcreason
from mcreason import Question, UserError
from mcreason.common.process_group import Group
from mcreason.inference.premises import PairEncoder
from mcreason.inference.text_codec import TextCodec
from mcreason.inference.untrained import ClassifierAnswerer, EntailmentAnswerer, open_classifier
from support import command, write_questions

BIRD = QUESTIONS[0]
TYPED = {"pair": "[CLS] $A [SEP] $B:1 [SEP]:1", "model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}
DOUBLED = {"pair": "[CLS] $A [SEP] [SEP] $B [SEP]"}


def stock(folder, label=2, **options):
    model = AutoModelForSequenceClassification.from_pretrained(folder, **options)
    return partial(entailment_logits, model, AutoTokenizer.from_pretrained(folder), label=label)


def change_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({key: config[key] for key in config if config[key] is not None}))


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    return save_classifier(tmp_path_factory.mktemp("bart"), "bart", pair_tokenizer(**DOUBLED))


@pytest.mark.parametrize(
    ("kind", "tokenizer", "changes", "is_reader"),
    [
        ("bart", DOUBLED, {}, False),
        ("t5", {}, {"decoder_start_token_id": 0}, False),
        ("modernbert", {}, {"cls_token_id": 1, "sep_token_id": 2}, False),
        ("distilbert", TYPED, {}, False),  # it takes no token types
        ("megatron-bert", TYPED, {}, False),
        ("fnet", {}, {}, False),  # it takes no mask, so padding would change its scores
        ("llama", {"pair": "[CLS] $A $B", "pad_token": None}, {"pad_token_id": None}, False),
        ("gpt2", {"pair": "$A $B", "pad_token": None}, {"pad_token_id": None}, False),
        ("bert", TYPED, {}, True),
        ("bert", TYPED | {"pair": "[CLS] $B:1 [SEP]:1 $A [SEP]"}, {}, False),
        ("roberta", DOUBLED, {"type_vocab_size": 1}, True),
        ("roberta", DOUBLED, {"type_vocab_size": 2}, True),  # its tokenizer gives no second type
        ("albert", {}, {}, True),
        ("deberta-v2", TYPED, {}, True),
        ("deberta-v2", TYPED, {"pooler_hidden_act": "tanh"}, False),
    ],
)
def test_any_classifier_scores_as_transformers_does(kind, tokenizer, changes, is_reader, tmp_path):
    save_classifier(tmp_path, kind, pair_tokenizer(**tokenizer), **changes)
    questions = QUESTIONS[:2] if is_reader else QUESTIONS  # a reader puts a space before an option with no question
    assert largest_difference(mcreason.load(tmp_path), stock(tmp_path), questions) < 1e-4
    answerer = open_classifier(str(tmp_path), Group(), "auto")
    assert type(answerer) is (EntailmentAnswerer if is_reader else ClassifierAnswerer)


@pytest.mark.parametrize("kind", ["roberta", "bart"])
@pytest.mark.parametrize(
    ("count", "labels", "label"),
    [
        (3, {"id2label": {0: "Neutral", 1: "ENTAILMENT", 2: "Contradiction"}, "label2id": None}, 1),
        (3, {"id2label": {0: "entailment", 1: "b", 2: "c"}, "label2id": {f"LABEL_{n}": n for n in range(3)}}, 0),
        (3, {"id2label": None, "label2id": {"contradiction": 0, "neutral": 1, "Entailment": 2}}, 2),
        (2, {"id2label": {0: "not_entailment", 1: "entailment"}, "label2id": None}, 1),
    ],
)
def test_either_mapping_may_name_the_label(kind, count, labels, label, tmp_path):
    names = dict(enumerate("abc"[:count]))
    expected = stock(save_classifier(tmp_path, kind, id2label=names, type_vocab_size=1), label)
    change_config(tmp_path, **labels)
    assert largest_difference(mcreason.load(tmp_path), expected, [BIRD]) < 1e-4


@pytest.mark.parametrize(
    ("kind", "tokenizer", "changes", "length"),
    [
        ("bart", pair_tokenizer, {"max_position_embeddings": 40}, 40),
        ("ibert", pair_tokenizer, {"max_position_embeddings": 40}, 39),  # positions count on from the padding id
        ("t5", partial(ByT5Tokenizer, model_max_length=70), {"decoder_start_token_id": 0, "eos_token_id": 1}, 70),
    ],
)
def test_it_keeps_to_the_limit_of_model_or_tokenizer(kind, tokenizer, changes, length, tmp_path):
    answerer = open_classifier(str(save_classifier(tmp_path, kind, tokenizer(), **changes)), Group(), "auto")
    long = replace(BIRD, context="The tap is open. " * 99)
    assert max(len(pair.input_ids) for pair in answerer.encode(long)[0]) == answerer.max_length == length
    assert answerer.score([long])[1] == [["passage"]]
    short = [replace(BIRD, context="Owls.", question="So?")]
    assert largest_difference(mcreason.load(tmp_path), stock(tmp_path), short) < 1e-4


def test_evidence_is_in_the_premise_and_is_cut_first():
    def read(question, length):
        pairs, cut = PairEncoder(TextCodec(tokenizer := pair_tokenizer()), length)(question)
        return [tokenizer.decode(pair.input_ids) for pair in pairs], cut

    question = Question("1", "It  is\nwet.", "So?", ("a", "b"), evidence=("Rain.",), option_evidence=(("Own.",), ()))
    expected = ["[CLS]It is wet. Rain. Own.[SEP]So? a[SEP]", "[CLS]It is wet. Rain.[SEP]So? b[SEP]"]
    assert read(question, 99) == (expected, [])
    assert read(replace(question, context=""), 99)[0][1] == "[CLS]Rain.[SEP]So? b[SEP]"
    (first, _), cut = read(replace(question, evidence=("Rain.",) * 99), 40)
    assert first.startswith("[CLS]It is wet. Rain.") and first.endswith("Own.[SEP]So? a[SEP]") and cut == ["evidence"]
    with pytest.raises(UserError, match="cannot be cut to the model's 3 tokens"):
        read(question, 3)


def test_a_corpus_is_read_and_only_what_had_room_is_cited(bart, tmp_path):
    (corpus := tmp_path / "book.txt").write_text("An owl flies at night.\nThe mill stands by the river.\n")
    informed = mcreason.load(bart, corpus=corpus, retrieval="bm25")
    first, crowded = informed.predict([BIRD, replace(BIRD, context="The tap is open. " * 300)])
    assert first.probabilities != pytest.approx(mcreason.load(bart).predict(BIRD)[0].probabilities, abs=1e-6)
    assert len(first.sources) == 1 and not crowded.sources and crowded.cut == ["passage", "evidence"]


def test_a_special_token_is_text_and_equal_options_tie(bart):
    """BART refuses a batch whose rows differ in their number of separators."""
    first, _, third, _ = mcreason.load(bart).predict(replace(BIRD, options=("a", "[SEP]", "a", "b")))[0].probabilities
    assert first == third


def test_what_cannot_be_done_is_refused(bart, job, tmp_path):
    file = write_questions(tmp_path / "questions.jsonl", QUESTIONS)
    with pytest.raises(UserError, match="no head to explain"):
        command("explain", bart, file, "--output", tmp_path / "page.html")
    with pytest.raises(UserError, match="cannot express .* `mcreason serve` runs it as it is"):
        command("export", bart, tmp_path / "exported", "--format", "onnx")
    with pytest.raises(UserError, match="model.entailment does not know the classifier"):
        (job | {"model.backbone": bart, "model.entailment": True}).train()
    headless = save_classifier(tmp_path / "headless", "distilbert")
    AutoModelForSequenceClassification.from_pretrained(headless).base_model.save_pretrained(headless)
    with pytest.raises(UserError, match="lacks the weight classifier"):
        mcreason.load(headless)
    for labels, message in ({"entailment": 7}, "has 3 outputs"), (["entailment"], "labels .* are damaged"):
        change_config(headless, label2id=labels)
        with pytest.raises(UserError, match=message):
            mcreason.load(headless)


def test_a_models_own_code_never_runs(tmp_path):
    save_classifier(tmp_path, "bart")
    (tmp_path / "own.py").write_text(f"open({str(ran := tmp_path / 'ran')!r}, 'w')\n")
    change_config(tmp_path, auto_map=dict.fromkeys(["AutoConfig", "AutoModelForSequenceClassification"], "own.Own"))
    assert mcreason.load(tmp_path).predict(BIRD)
    change_config(tmp_path, model_type="own")
    with pytest.raises(UserError, match="custom code"):
        mcreason.load(tmp_path)
    assert not ran.exists()


@pytest.mark.slow
def test_bart_large_mnli_gives_transformers_own_scores():
    name = "facebook/bart-large-mnli"
    difference = largest_difference(mcreason.load(name), stock(name))
    print(f"largest difference: {difference:.1e}")
    assert difference < 1e-4
