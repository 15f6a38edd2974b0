import gzip
import textwrap
import tracemalloc
from itertools import islice

import pytest

from books import read, texts, wrapped
from mcreason.common.errors import UserError
from mcreason.data.documents import wrapping
from mcreason.data.documents.corpus import Sentence, read_corpus
from mcreason.data.documents.sentences import split

FACTS = [
    "owls sleep in hollow trees by day",
    "a magnet attracts iron and nickel",
    "cork floats on top of still water",
    "ice melts when it is warmed enough",
]


@pytest.mark.parametrize(
    "lines",
    [
        FACTS,
        FACTS * 50,
        [fact.capitalize() for fact in FACTS],
        [f"{fact}." if number % 2 else fact for number, fact in enumerate(FACTS * 10)],
        [f"{fact.capitalize()}." if number % 2 else fact.capitalize() for number, fact in enumerate(FACTS * 10)],
        [*FACTS[:2], "", *FACTS[2:], ""] * 5,
        ["Owls hunt. They eat mice.", "Cork floats.", "- Ice melts.", "The ﬁsh swims"],
        ["Cork floats."] * 20 + ["Owls sleep in hollow trees by day", "mice hide from them at night."],
        ["猫头鹰在树上睡觉", "鱼在海里游泳", "猫在屋里睡觉"],
    ],
)
def test_a_file_with_one_fact_a_line_keeps_its_lines(tmp_path, lines):
    expected = [line if line.endswith(".") else f"{line}." for line in lines if line]
    assert read(tmp_path, "facts.txt", "\n".join(lines)) == expected


PROSE = [
    "Owls sleep in hollow trees by day, and they come out to hunt for mice when the sun has set.",
    "Dr. Ott counted approx. 3.5 owls a square mile in the U.S. Midwest.",
    "Cork floats!",
    "A well-known magnet attracts iron, nickel and cobalt, but it leaves copper and gold where they are.",
]


@pytest.mark.parametrize("width", [25, 40, 72, 100, 10_000])
@pytest.mark.parametrize("case", [str, str.lower])
def test_wrapped_lines_are_joined(tmp_path, width, case):
    sentences = [case(sentence) for sentence in PROSE if case is str or "!" not in sentence]
    lines = wrapped([" ".join(sentences), " ".join(sentences[::-1]), sentences[0]], width)
    assert read(tmp_path, "book.txt", "\r\n".join(lines)) == [*sentences, *sentences[::-1], sentences[0]]


@pytest.mark.parametrize(("stop", "gap"), [(".", "\n"), ("", "\n\n")])
def test_facts_in_small_letters_that_were_wrapped_one_by_one_are_joined(tmp_path, stop, gap):
    facts = [FACTS[0], f"{FACTS[1]} but not copper", f"{FACTS[2]} as {FACTS[3]}"] * 10
    content = gap.join(textwrap.fill(fact + stop, 45) for fact in facts)
    assert read(tmp_path, "facts.txt", content) == [f"{fact}." for fact in facts]


def test_headings_and_lists_stand_apart_from_the_prose_around_them(tmp_path):
    text = """
        Owls
        ====

        Habits
        Owls sleep in hollow trees by day, and they come out to
        hunt when the sun has set. Most live to the age of about
        12. They eat:
        - mice, which they find by ear in the dark and swallow
          whole
        - voles

        1. Listen for them at dusk.
    """
    assert read(tmp_path, "owls.txt", textwrap.dedent(text)) == [
        "Owls.",
        "Habits.",
        "Owls sleep in hollow trees by day, and they come out to hunt when the sun has set.",
        "Most live to the age of about 12.",
        "They eat.",
        "mice, which they find by ear in the dark and swallow whole.",
        "voles.",
        "Listen for them at dusk.",
    ]


@pytest.mark.parametrize(
    ("broken", "whole"),
    [
        ("photo-\nsynthesis", "photosynthesis"),
        ("chloro-\nplasts", "chloroplasts"),
        ("warm-\nblooded", "warm-blooded"),
        ("state-of-\nthe-art", "state-of-the-art"),
        ("pre-\nand post-war", "pre- and post-war"),
        ("10-\n20", "10-20"),
        ("non-\nEuropean", "non-European"),
        ("zoo-\nkeeper or zoo-keeper", "zoo-keeper or zoo-keeper"),
        ("sun-\nbath or sunbath", "sunbath or sunbath"),
        ("Ge-\nwässer", "Gewässer"),
        ("ﬁsh\xad\ning eﬀorts", "fishing efforts"),
        ("owls—\nall of them", "owls—all of them"),
    ],
)
def test_a_word_that_a_line_end_broke_is_whole_again(tmp_path, broken, whole):
    text = "The book goes on about {} for a page or two."
    assert read(tmp_path, "book.txt", text.format(broken)) == [text.format(whole)]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Совы спят на деревьях.", "Рыбы живут в воде, т.е. в реках и морях."],
        ["Οι κουκουβάγιες κοιμούνται στα δέντρα.", "Τα ψάρια ζουν στη θάλασσα."],
        ["उल्लू पेड़ पर सोता है।", "किसान खेत में काम करता है।"],
        ["البومة تنام على الشجرة.", "أين يعيش السمك؟"],
        ["부엉이는 나무에서 잔다.", "물고기는 바다에서 헤엄친다."],
        ["猫头鹰在树上睡觉。", "他问：“鱼在海里游泳吗？”"],
        ["フクロウは木の上で眠ります。", "「魚は泳ぐ。」と言った！"],
    ],
)
def test_a_paragraph_in_another_script_is_split_whether_or_not_it_is_wrapped(tmp_path, sentences):
    paragraph = (" " if " " in sentences[0] else "").join(sentences * 120)
    assert read(tmp_path, "line.txt", paragraph) == sentences * 120
    assert read(tmp_path, "wrapped.txt", textwrap.fill(paragraph, 37)) == sentences * 120


def test_thai_is_split_at_the_spaces_between_long_clauses(tmp_path):
    clause = "นกฮูกนอนบนต้นไม้ในเวลากลางวันและออกล่าหนูในเวลากลางคืน"
    assert read(tmp_path, "thai.txt", " ".join([clause] * 60)) == [f"{clause}."] * 60


@pytest.mark.parametrize(
    "sentences",
    [
        [
            "See Fig. 3 and p. 12.",
            "J. R. Ott said no.",
            "Fish need vitamin D.",
            "Water boils at 100 C.",
            "So said Malcolm X.",
            "It does.",
        ],
        ['"Stop!" he said.', "“Why?”", "(Nobody knew.)", "2 owls left."],
        ["Oaks (Quercus spp. and others) grow, e.g. Holm oak.[3]", "Élan matters."],
        [
            "1. Owls",
        ],
    ],
)
def test_a_stop_does_not_always_end_a_sentence(sentences):
    assert [sentence for _, sentence in split(" ".join(sentences))] == sentences


@pytest.mark.parametrize("gap", ["\n", "\n\n"])
def test_a_book_gives_the_same_sentences_however_little_of_it_is_in_memory(tmp_path, monkeypatch, gap):
    (tmp_path / "book.txt.gz").write_bytes(gzip.compress(gap.join([textwrap.fill(" ".join(PROSE))] * 40).encode()))
    monkeypatch.setattr(wrapping, "WINDOW_LINES", 20)
    assert texts(tmp_path / "book.txt.gz") == PROSE * 40


def test_a_large_file_is_streamed(tmp_path):
    (tmp_path / "facts.txt").write_text("Owls sleep in hollow trees by day.\n" * 1_000_000)
    tracemalloc.start()
    try:
        (sentence,) = islice(read_corpus(tmp_path / "facts.txt"), 5000, 5001)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
    assert sentence == Sentence("Owls sleep in hollow trees by day.", "facts.txt", None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Cork floats.\nCafé owls.\n".encode("cp1252"), r"book.txt, line 2: this is not UTF-8"),
        ("Cork floats.\n".encode("utf-16-le"), r"book.txt, line 1: this is not UTF-8"),
        (b"owl\ttree\tnight\n", "book.txt, line 1: this is a row of a table"),
        (b"\n \n", "book.txt has no sentences"),
        (b"{\\rtf1 Cork floats.}", "book.txt is in Rich Text Format"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", r"book.txt is an old \.doc or \.xls file, or has a password"),
    ],
)
def test_what_is_not_text_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message) as caught:
        read(tmp_path, "book.txt", content)
    assert "data.encoding" not in str(caught.value)  # which is for questions
