import json
from dataclasses import replace

import pytest

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data import overlap
from mcreason.data.config import DataConfig
from mcreason.data.sources import Source, content_digest
from mcreason.data.splits import check_exists, digests, sources_of
from mcreason.training.config.loading import load_recipe, parse_overrides

BANK = [Question(f"q{n}", f"Story {n // 3}." if n < 45 else "", f"Why {n}?", ("x", "y"), n % 2) for n in range(60)]
LONG = Question(
    "long",
    "The council claims that the new bridge will shorten every journey across the river, since the old ferry ran only "
    "twice an hour. But most people who cross live far upstream, and would have to drive longer than they now wait.",
    "Which one of the following most weakens the council's claim?",
    ("The road upstream is closed in winter.", "The ferry was often late.", "The bridge has no toll."),
    0,
)
REWORDED = replace(
    LONG,
    context=LONG.context.replace("claims", "says").replace("since", "because"),
    question="Which of the following most weakens the council' s claim?",
    options=("The bridge has no toll", "The road upstream is shut in winter", "The ferry was often late"),
)


@pytest.fixture
def save(tmp_path):
    def save(questions, name="bank.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(question.to_json()) + "\n" for question in questions))
        return str(tmp_path / name)

    return save


def split(**settings):
    return {name: list(source) for name, source in sources_of(DataConfig(**settings)).items()}


def passages(questions):
    return {question.context for question in questions} - {""}


def test_dev_is_held_out_by_passage(save):
    found = split(train=save(BANK), dev_fraction=0.2)
    assert len(found["dev"]) in (12, 13) and passages(found["dev"])
    assert found["train"] == [question for question in BANK if question not in found["dev"]]
    assert not passages(found["train"]) & passages(found["dev"])
    assert split(train=save(BANK[::-1]), dev_fraction=0.2)["dev"] == found["dev"][::-1]
    assert split(train=save(BANK), dev_fraction=0.2, split_seed=1)["dev"] != found["dev"]
    limited = split(train=save(BANK), dev_fraction=0.2, train_limit=5, dev_limit=7)
    assert limited == {"train": found["train"][:5], "dev": found["dev"][:7]}


def test_the_training_seed_does_not_move_dev():
    def digests_with(*words):
        given = parse_overrides(["data.train=[everyday:dev,logic:dev]", "data.dev=null", *words])
        return digests(sources_of(load_recipe("quickstart", given | {"data.dev_fraction": 0.1}).data))

    assert digests_with("train.seed=1") == digests_with("train.seed=2") != digests_with("data.split_seed=2")


def test_a_named_dev_wins_over_the_fraction(save):
    assert split(train=save(BANK), dev=save([LONG], "dev"), dev_fraction=0.2) == {"train": BANK, "dev": [LONG]}


def test_each_question_is_in_one_fold(save):
    folds = [split(train=save(BANK), dev="logic:dev", folds=4, fold=fold) for fold in (1, 2, 3, 4)]
    assert sorted(q.id for fold in folds for q in fold["dev"]) == sorted(q.id for q in BANK)
    for fold in folds:
        assert (len(fold["dev"]), len(fold["train"])) == (15, 45)
        assert not passages(fold["train"]) & passages(fold["dev"])
    assert split(train=save(BANK), folds=4) == {"train": BANK}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dev_fraction": 0.5}, "only one passage"),
        ({"folds": 2, "fold": 1}, "data.folds is 2, but .* has only 1"),
        ({"folds": 2, "fold": 3}, "from 1 to data.folds"),
        ({"fold": 1}, "data.folds must be 2 or more"),
    ],
)
def test_what_cannot_be_split(save, settings, message):
    with pytest.raises(UserError, match=message):
        split(train=save(BANK[:3]), **settings)


def test_a_list_keeps_its_ids_distinct_and_a_list_of_one_is_the_file(save):
    first, second = save(BANK[:2]), save(BANK[1:3], "more.jsonl")
    found = split(train=[first, second, "logic:dev"], train_limit=5)["train"]
    assert [q.id for q in found] == ["q0", "q1", "more.jsonl:q1", "q2", "logic-dev-0"]
    assert digests(sources_of(DataConfig(train=[first]))) == {"data.train": content_digest(BANK[:2])}


def test_what_is_missing_is_reported_without_reading_or_downloading(save, tmp_path, monkeypatch):
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MCREASON_DATA_MIRROR", tmp_path.as_uri())
    check_exists(DataConfig(train=[save([]), "reclor:train", "logic:train"], dev=f"{tmp_path}/*.jsonl"))
    assert not (tmp_path / "cache").exists()
    for name, message in ("absent.csv", "does not exist"), ("*.absent", "no files"), ("logic:all", "no split"):
        with pytest.raises(UserError, match=message):
            check_exists(DataConfig(train=["reclor:train", name]))


def test_overlap_is_reported_and_removed(save, caplog):
    another = replace(LONG, question="What is the council's aim?", options=("Speed.", "Thrift.", "Fame."))
    short = Question("s", "", "Where would you hang a picture on a vertical surface?", ("wall", "shelf"), 0)
    train = [REWORDED, another, short, *BANK[:2]]
    dev = [LONG, replace(short, question=short.question.replace("vertical", "horizontal"))]
    test = [replace(BANK[0], id="t", options=("Y", "X"), label=None)]
    data = DataConfig(train=save(train), dev=save(dev, "dev"), test=save(test, "test"))
    assert overlap.warn_of_overlap(sources_of(data)) == {"dev": 1, "test": 1}
    assert "1 of the 2 dev questions are also in train" in caplog.text
    caplog.clear()
    sources = sources_of(replace(data, remove_overlap=True))
    assert list(sources["train"]) == [another, short, BANK[1]]
    assert overlap.warn_of_overlap(sources) == {"dev": 0, "test": 0} and not caplog.records


def test_overlap_is_removed_from_what_is_left_of_train(save):
    settings = {"train": save(BANK), "test": save(BANK[:30], "test"), "dev_fraction": 0.2}
    before, after = split(**settings), split(**settings, remove_overlap=True)
    assert after == before | {"train": [question for question in before["train"] if question not in BANK[:30]]}


def test_the_known_overlap_of_the_public_sets(public_data):
    train, dev, logiqa = (
        list(Source(str(public_data / name))) for name in ("reclor/train.json", "reclor/val.json", "logiqa2/dev.txt")
    )
    seen = set(map(overlap.passage_key, train))
    assert sum(overlap.passage_key(question) in seen for question in dev) == 47
    index = overlap.QuestionIndex(dev)
    assert 38 <= sum(bool(index.matches(question)) for question in logiqa) <= 44
