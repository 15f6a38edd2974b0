import pytest

from books import SCAN, column, line, read, texts, write_book_pdf, write_pdf
from mcreason.common.errors import UserError
from mcreason.data.documents import pdf
from mcreason.data.documents.corpus import read_corpus

FIRST = [
    "Owls sleep in hollow trees by day. Green",
    "plants make all of their food by photo-",
    "synthesis. Most birds are small and warm-",
]
SECOND = ["blooded. Cork floats on top of the water", "in a pond."]
THIRD = ["A magnet attracts iron and nickel, but", "it leaves copper where it is."]
SENTENCES = [
    ("Owls sleep in hollow trees by day.", 1),
    ("Green plants make all of their food by photosynthesis.", 1),
    ("Most birds are small and warm-blooded.", 1),
    ("Cork floats on top of the water in a pond.", 2),
    ("A magnet attracts iron and nickel, but it leaves copper where it is.", 3),
]


def placed(path):
    return [(sentence.text, sentence.page) for sentence in read_corpus(path)]


@pytest.mark.parametrize(
    "margins",
    [
        lambda page: "",
        lambda page: line("A Book of Facts", 750) + line(f"- {page} -", 40, 300),
        lambda page: line(f"{page + 16} {['Owls', 'Cork', 'Magnets'][page - 1]}", 750, size=8),
        lambda page: line("Copyright Ott. All rights reserved.", 52) + line(f"Facts, page {page} of 3", 40),
        lambda page: line(f"Facts ({page}) 2026", 750) + line(["i", "ii", "iii"][page - 1], 40),
    ],
)
@pytest.mark.parametrize("turn", ["", "0 1 -1 0 700 0 cm 0.8 0 0 0.8 0 70 cm "])
def test_sentences_run_across_pages_without_what_is_in_the_margins(tmp_path, margins, turn):
    pages = [turn + margins(page) + column(lines) for page, lines in enumerate((FIRST, SECOND, THIRD), 1)]
    assert placed(write_pdf(tmp_path / "book.pdf", pages)) == SENTENCES


def test_two_columns_a_heading_and_a_footnote(tmp_path):
    left = line("Nature", 714, size=14) + column(FIRST) + line("* Some sleep in barns.", 200, size=7)
    page = left + column([*SECOND, "", "Magnets", "", *THIRD], x=340)
    found = texts(write_pdf(tmp_path / "paper.pdf", [page]))
    *first, last = (text for text, _ in SENTENCES)
    assert found == ["Nature.", *first, "Some sleep in barns.", "Magnets.", last]


def test_a_raised_letter_another_font_or_a_formula_does_not_break_a_sentence(tmp_path):
    page = [
        column(["The floor of the barn where the owls live is", "about 20 m"]),
        line("2", 692, x=132, size=7) + line("in all, as is written in the file", 688, x=142),
        line("barn.txt.", 676, size=8.5),
        column(
            [
                "Owls are rare. They hunt over an area that is",
                "given by the product of its width",
                "and of its length, which we put as",
                "follows",
                "",
                "A = w l",
            ],
            640,
        ),
    ]
    assert texts(write_pdf(tmp_path / "paper.pdf", ["".join(page)])) == [
        "The floor of the barn where the owls live is about 20 m2 in all, as is written in the file barn.txt.",
        "Owls are rare.",
        "They hunt over an area that is given by the product of its width and of its length, which we put as follows.",
        "A = w l.",
    ]


@pytest.mark.parametrize("stop", [".", ""])
def test_facts_that_are_each_a_paragraph_are_whole_though_few_are_wrapped(tmp_path, stop):
    long = "a magnet attracts iron and nickel and it leaves copper and gold just where they are"
    facts = [f"owl {number} sleeps in a tree" if number % 13 != 5 else long for number in range(100)]
    assert texts(write_book_pdf(tmp_path / "a.pdf", [fact + stop for fact in facts])) == [f"{each}." for each in facts]


def test_double_spaced_lines_are_joined(tmp_path):
    page = "".join(line(text, 600 - 24 * row) for row, text in enumerate([*FIRST, *SECOND, *THIRD]))
    assert texts(write_pdf(tmp_path / "a.pdf", [page])) == [text for text, _ in SENTENCES]


def test_lines_that_only_look_like_headers_or_prose_are_kept_as_they_are(tmp_path):
    facts = [[f"Owl {page} sleeps.", "", f"Fish {page} swims."] for page in (1, 2, 3)]
    path = write_pdf(tmp_path / "facts.pdf", [column(lines, y=750) for lines in facts])
    assert texts(path) == [text for lines in facts for text in lines if text]
    spaced = [f"Owl {number} sleeps." for number in range(20)]
    for lines in spaced, spaced[:2]:
        page = "".join(line(text, 750 - 20 * row) for row, text in enumerate(lines))
        assert texts(write_pdf(path, [page, page])) == lines * 2
    lines = ["cork floats on still water", "ice melts in the hot sun", "Owls . . . . . . . . 12"]
    assert texts(write_pdf(path, [column(lines)])) == [f"{text}." for text in lines[:2]]


@pytest.mark.parametrize("pages", [[SCAN, SCAN], [SCAN + line("Scanned by Ott", 20)], [""]])
def test_a_pdf_with_no_text_says_so(tmp_path, pages):
    with pytest.raises(UserError, match="scan.pdf has no text that can be read: it is scanned.*OCR"):
        texts(write_pdf(tmp_path / "scan.pdf", pages))


def test_scanned_pages_among_others_are_told_of(tmp_path, caplog):
    path = write_pdf(tmp_path / "book.pdf", [SCAN, "", SCAN + column(THIRD), SCAN])
    assert placed(path) == SENTENCES[-1:]
    assert "book.pdf: 2 of 4 pages are scans or pictures, and are left out: 1, 4." in caplog.text


def test_a_pdf_that_cannot_be_opened_says_why(tmp_path, monkeypatch):
    locked = f"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>"
    with pytest.raises(UserError, match="a.pdf is protected by a password"):
        texts(write_pdf(tmp_path / "a.pdf", [column(THIRD)], locked))
    path = write_pdf(tmp_path / "a.pdf", [column(THIRD)] * 3)
    with pytest.raises(UserError, match="b.pdf is a damaged PDF"):
        read(tmp_path, "b.pdf", path.read_bytes()[:200])
    with pytest.raises(UserError, match="b.pdf is damaged, or is no PDF file"):
        read(tmp_path, "b.pdf", "<html>Please log in.</html>")
    monkeypatch.setattr(pdf, "MAX_PAGES", 2)
    with pytest.raises(UserError, match="a.pdf has 3 pages, and the limit is 2"):
        texts(path)
