import math
import random
from collections import Counter
from dataclasses import replace
from itertools import permutations

import pytest

from mcreason.common.errors import UserError
from mcreason.common.process_group import Group
from mcreason.common.question import Question
from mcreason.data.documents.corpus import Sentence
from mcreason.modeling.evidence.generator_config import RetrievalConfig
from mcreason.modeling.evidence.retrieval import index as retrieval
from mcreason.modeling.evidence.retrieval.source import RetrievalSource, bm25_hits
from mcreason.modeling.evidence.words import terms

BOOK = [
    "Magnets attract iron nails.",
    "Glass lets light through.",
    "A magnet has two poles.",
    "Cork floats on water, and so does a cork stopper.",
    "Öl schwimmt auf Wasser.",
    "Magnets attract iron nails.",
    "It is so.",
]
QUESTION = Question("1", "", "What will a magnet pick up?", ("a nail", "corks", "Öl", "None of the above"))


def build_index(texts, folder, name):
    retrieval.build_index((Sentence(text, name, page) for page, text in enumerate(texts, 1)), folder, name)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    build_index(BOOK, folder, "the book")
    return folder


def search(index, question, **settings):
    (found,) = RetrievalSource(index, RetrievalConfig("bm25", **settings), Group())([question])
    return found


def test_scores_are_bm25_over_the_distinct_sentences_that_have_words(index):
    stored = retrieval.SentenceIndex(index)
    assert [stored[number] for number in range(len(stored))] == BOOK[:5]
    documents = [Counter(terms(sentence)) for sentence in BOOK[:5]]
    mean_length = sum(document.total() for document in documents) / 5

    def score(term, document):
        count = sum(term in other for other in documents)
        idf = math.log(1 + (5 - count + 0.5) / (count + 0.5))
        return idf * document[term] / (document[term] + 1.5 * (0.25 + 0.75 * document.total() / mean_length))

    query = {"magnet", "cork", "nail", "unknown"}
    expected = [sum(score(term, document) for term in query) for document in documents]
    assert stored.scores(query).tolist() == pytest.approx(expected, rel=1e-5)


def test_each_option_gets_its_own_best_matches(index):
    found = search(index, QUESTION, top_k=2)
    assert not found.shared
    assert found.by_option == [[BOOK[0], BOOK[2]], [BOOK[3], BOOK[2]], [BOOK[4], BOOK[2]], [BOOK[2], BOOK[0]]]
    assert search(index, Question("2", "", "Why?", ("because", "zebra"))).by_option == [[], []]


def test_a_long_passage_does_not_drown_the_option(index):
    passage = "Magnets attract iron nails. " + " ".join(f"word{number}" for number in range(60))
    found = search(index, Question("3", passage, "What floats?", ("cork", "glass")), top_k=3)
    assert found.by_option == [[BOOK[3], BOOK[0], BOOK[2]], [BOOK[1], BOOK[3], BOOK[0]]]


def test_the_order_of_the_options_changes_nothing(index):
    own = dict(zip(QUESTION.options, search(index, QUESTION, top_k=1).by_option, strict=True))
    for options in permutations(QUESTION.options):
        turned = replace(QUESTION, options=options)
        assert search(index, turned, top_k=1).by_option == [own[option] for option in options]
        assert search(index, turned, top_k=1, pooled=True) == ([BOOK[0], BOOK[3], BOOK[4], BOOK[2]], ())


def test_a_corpus_without_words_and_a_newer_index_are_refused(tmp_path):
    with pytest.raises(UserError, match="notes.txt has no sentence with a word"):
        build_index(["...", "It is."], tmp_path, "notes.txt")
    (tmp_path / retrieval.DESCRIPTION).write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="Upgrade mcreason"):
        retrieval.SentenceIndex(tmp_path)


def test_an_index_is_searched_with_the_words_that_it_was_built_with(tmp_path, monkeypatch):
    book, question = ["猫头鹰在树上睡觉。", "鱼在海里游泳。"], Question("1", "", "", ("猫头鹰", "鱼在海里游泳"))
    build_index(book, tmp_path, "the book")
    assert search(tmp_path, question).by_option == [book[:1], book[1:]]
    with monkeypatch.context() as patch:
        patch.setattr(retrieval, "terms", lambda text: terms(text, 1))
        build_index(book, tmp_path, "the book")
    (tmp_path / "index.json").write_text('{"format_version": 1, "sentences": 2}')
    assert search(tmp_path, question).by_option == [[], book[1:]]
    assert search(tmp_path, question).by_option[1][0].file is None


def test_a_sentence_knows_where_it_first_stands(index):
    (found,) = search(index, QUESTION, top_k=1).by_option[0]
    assert (found, found.file, found.page) == (BOOK[0], "the book", 1)


def test_the_best_matches_are_those_of_a_plain_ranking_of_all_sentences(tmp_path):
    draw = random.Random(0)

    def text(count):
        return " ".join(f"word{draw.randrange(30)}" for _ in range(count))

    build_index([text(3) for _ in range(300)], tmp_path, "words")
    stored = retrieval.SentenceIndex(tmp_path)
    for _ in range(50):
        question = Question("1", "", text(3), (text(2), text(1), "unknown"))
        asked = stored.terms(question.question)
        for option, hits in zip(question.options, bm25_hits(stored, question, 7), strict=True):
            scores = (stored.scores(asked) + stored.scores(stored.terms(option) - asked)).tolist()
            assert [number for _, number in hits] == sorted(range(len(scores)), key=lambda n: -scores[n])[:7]
