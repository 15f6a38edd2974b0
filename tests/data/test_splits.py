import json
from dataclasses import replace

import pytest

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data import overlap
from mcreason.data.config import DataConfig
from mcreason.data.seen import Seen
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


def split(seen=(), **settings):
    return {name: list(source) for name, source in sources_of(DataConfig(**settings), Seen.of(seen)).items()}


def lone(number, passage=""):
    return Question(f"q{number}", passage, f"Who has ticket {number}?", (f"Ann {number}", f"Bo {number}"), 0)


def twins_of(question):
    right = question.options[question.label]
    yield replace(
        question, question=question.question.upper().replace("?", " ..."), options=question.options[::-1], label=1
    )
    yield replace(question, options=("Nobody", "All", f"{right}."), label=2)


def ids(questions):
    return {question.id for question in questions}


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


@pytest.mark.parametrize("how", [{"dev_fraction": 0.2}, {"folds": 5, "fold": 2}])
def test_twins_stay_on_one_side(save, how):
    bank = [each for n in range(50) for each in (lone(n), *twins_of(lone(n)))]
    found = split(train=save(bank), **how)
    assert len(found["dev"]) == 30 and not ids(found["dev"]) & ids(found["train"])
    assert split(train=save(bank[::-1]), **how)["dev"] == found["dev"][::-1]
    before = split(train=save(bank), split_rule="passage", **how)
    assert ids(before["dev"]) & ids(before["train"])


@pytest.mark.parametrize(
    ("how", "expected"),
    [({"dev_fraction": 0.3, "split_seed": 1}, "9d47ba72e00d"), ({"folds": 3, "fold": 2}, "299f4e9924ca")],
)
def test_the_rule_of_earlier_releases_gives_their_splits(save, how, expected):
    bank = [*BANK, *twins_of(BANK[50]), *(lone(n, "One for most.") for n in range(100, 170))]
    assert content_digest(split(BANK, train=save(bank), split_rule="passage", **how)["dev"])[:12] == expected
    assert split(train=save(BANK), **how) == split(train=save(BANK), split_rule="passage", **how)


def test_a_generic_stem_does_not_hold_a_file_together(save):
    bank = [replace(lone(n), question="Which is true?") for n in range(50)]
    assert len(split(train=save(bank), dev_fraction=0.2)["dev"]) == 10


@pytest.mark.parametrize("others", [0, 2, 30])
@pytest.mark.parametrize("how", [{"dev_fraction": 0.2}, {"folds": 5, "fold": 1}, {"folds": 5, "fold": 5}])
def test_a_passage_that_most_questions_share_is_split(save, others, how):
    bank = [lone(n, f"Story {n // 2}." if n < others else "The club's rules.") for n in range(100)]
    sources = sources_of(DataConfig(train=save(bank), **how))
    assert len(list(sources["dev"])) in (20, 21) and "passage that most questions share" in sources["dev"].title
    assert passages(sources["dev"]) & passages(sources["train"]) == {"The club's rules."}
    assert not any(question in Seen.of(sources["train"]) for question in sources["dev"])


def test_a_few_large_groups_give_a_large_dev_or_a_reason(save):
    bank = [lone(n, f"Chapter {n // 49}.") for n in range(100)]
    assert len(split(train=save(bank), dev_fraction=0.2)["dev"]) == 49
    with pytest.raises(UserError, match="98 of the 100 questions .* are twins .* only 2 to hold out. Give data.dev"):
        split(train=save([lone(0)] * 98 + [lone(1), lone(2)]), dev_fraction=0.2)


def test_what_the_starting_model_has_seen_stays_in_train(save):
    bank = [lone(n, f"Story {n // 2}." if n < 20 else "") for n in range(100)]
    seen = [
        *bank[:20:2],
        *(next(twins_of(each)) for each in bank[20:40]),
        *(list(twins_of(each))[1] for each in bank[40:50]),
    ]
    found = split(seen, train=save(bank), dev_fraction=0.2)
    assert len(found["dev"]) == 20 and len(found["train"]) == 80 and ids(found["dev"]) <= ids(bank[50:])
    folds = [split(seen, train=save(bank), folds=2, fold=fold) for fold in (1, 2)]
    assert ids(folds[0]["dev"] + folds[1]["dev"]) == ids(bank[50:]) and len(folds[0]["train"]) == 75
    assert len(split(bank[:90], train=save(bank), dev_fraction=0.2)["dev"]) == 5
    with pytest.raises(UserError, match="trained on every question of .*bank.jsonl.*Give data.dev"):
        split(bank, train=save(bank), dev_fraction=0.2)


def test_twins_and_what_the_starting_model_has_seen_count_as_overlap(save, caplog):
    data = DataConfig(train=save([lone(0), *twins_of(lone(1))]), dev=save(map(lone, (1, 2, 3)), "dev"))
    assert overlap.warn_of_overlap(sources_of(data)) == {"dev": 1}
    assert overlap.warn_of_overlap(sources_of(data), Seen.of([lone(2)])) == {"dev": 2}
    assert list(sources_of(replace(data, remove_overlap=True))["train"]) == [lone(0)]
    assert len(list(sources_of(replace(data, remove_overlap=True, split_rule="passage"))["train"])) > 1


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
    seen = Seen.of(train)
    assert sum(question in seen for question in dev) == 47
    index = overlap.QuestionIndex(dev)
    assert 38 <= sum(bool(index.matches(question)) for question in logiqa) <= 44
