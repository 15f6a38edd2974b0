"""A cache outlives a release, so what goes into one cannot change without a new version.

If one of these fails on purpose, raise that module's `FORMAT_VERSION` and pin the new result under it.
"""

from mcreason.data.documents.corpus import read_corpus
from mcreason.data.documents.triples import read_triples
from mcreason.modeling.evidence.generation import text_cache
from mcreason.modeling.evidence.generation.vocabulary import Vocabulary
from mcreason.modeling.evidence.knowledge import graph_index
from mcreason.modeling.evidence.retrieval import index
from mcreason.modeling.evidence.words import terms
from tiny import tiny_gpt2

TRIPLES = "UsedFor\tBread_Knife\tcut bread\t2\nis a\towl\tanimal\t1\nIsA\towl\tfish\t0\n"


def test_a_generators_prompt_and_stops():
    """Given these, test_decoding.py holds the text to what the stock model writes."""
    tokenizer = tiny_gpt2()[1]
    vocabulary = Vocabulary(tokenizer, len(tokenizer), 16, 8, model_type="gpt2")
    prompt = tokenizer.decode(vocabulary.prompt(("It  rained.", "", "Why\nso?")))
    stops = sorted(tokenizer.decode(token) for token in vocabulary.rules(sentence=True).stops.nonzero())
    assert (prompt, stops) == {2: ("<|endoftext|>ained. | Why so? |", ["\n", "!", ".", '."', "?"])}[
        text_cache.FORMAT_VERSION
    ]


def test_a_graphs_triples(tmp_path):
    (tmp_path / "triples.txt").write_text(TRIPLES)
    pinned = {2: [("bread knife", "UsedFor", "cut bread", 2.0), ("owl", "IsA", "animal", 1.0)]}
    assert list(read_triples(tmp_path / "triples.txt")) == pinned[graph_index.FORMAT_VERSION]


def test_a_retrieval_indexs_sentences_and_terms(tmp_path):
    (tmp_path / "triples.txt").write_text(TRIPLES)
    (tmp_path / "book.txt").write_text('"The owls weren\'t hunting"\n')
    found = {text: terms(text) for name in ("triples.txt", "book.txt") for text, *_ in read_corpus(tmp_path / name)}
    pinned = {
        "Bread knife is used for cut bread.": ["bread", "knife", "use", "cut", "bread"],
        "Owl is an animal.": ["owl", "anim"],
        "The owls weren't hunting.": ["owl", "hunt"],
    }
    assert found == {2: pinned}[index.FORMAT_VERSION]
