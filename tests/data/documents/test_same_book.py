"""One book as text, Markdown, HTML, PDF and DOCX gives the same evidence."""

import shutil
import textwrap
from html import escape
from pathlib import Path

import matplotlib
import pytest

from books import texts, word_paragraph, wrapped, write_book_pdf, write_docx
from mcreason.common.process_group import Group, chunks
from mcreason.data.datasets import everyday
from mcreason.data.sources import Source
from mcreason.modeling.evidence.generator_config import RetrievalConfig
from mcreason.modeling.evidence.retrieval.corpus import index_corpus
from mcreason.modeling.evidence.retrieval.source import RetrievalSource


def write_book(folder, sentences):
    """All formats but PDF, in paragraphs of seven sentences. Returns the paragraphs."""
    paragraphs = [" ".join(part) for part in chunks(sentences, 7)]
    (folder / "book.txt").write_text("\n".join(wrapped(paragraphs, 72)))
    (folder / "book.md").write_text("\n".join(wrapped(paragraphs, 100)))
    body = "\n".join(f"<p>{textwrap.fill(escape(text), 90, break_on_hyphens=False)}</p>" for text in paragraphs)
    (folder / "book.html").write_text(f"<!doctype html><meta charset=utf-8><title>A Book of Facts</title>{body}")
    write_docx(folder / "book.docx", "".join(map(word_paragraph, paragraphs)))
    return paragraphs


def evidence(path, questions):
    source = RetrievalSource(index_corpus(str(path)).folder, RetrievalConfig("bm25"), Group())
    return [found.by_option for found in source(questions)]


def test_our_own_sentences(tmp_path):
    sentences = [
        f"The {thing}, which is kept in the {place}, serves to {use}." for thing, place, use in everyday.THINGS
    ]
    write_book_pdf(tmp_path / "book.pdf", write_book(tmp_path, sentences), lines_on_a_page=9)
    (tmp_path / "facts.txt").write_text("\n".join(sentences))
    questions = list(everyday.generate("dev", 20))
    expected = evidence(tmp_path / "facts.txt", questions)
    assert all(all(by_option) for by_option in expected)
    for suffix in "txt", "md", "html", "pdf", "docx":
        assert texts(tmp_path / f"book.{suffix}") == sentences
        assert evidence(tmp_path / f"book.{suffix}", questions) == expected


@pytest.fixture(scope="module")
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags).new_page()


@pytest.mark.slow
def test_ligatures_soft_hyphens_and_other_scripts_as_a_browser_prints_them(page, tmp_path):
    paragraphs = [
        "The official fluffy owl finds photo&shy;synthe&shy;sis extra&shy;ordina&shy;rily un&shy;inter&shy;esting.",
        "Совы спят на деревьях днём, а ночью они вылетают на охоту. Рыбы живут в воде.",
        "הינשוף ישן על העץ במשך היום ויוצא לצוד עכברים בלילה החשוך מאוד. הדג שוחה בים.",
        "البومة تنام على الشجرة في النهار وتخرج للصيد في الليل المظلم جدا. السمك يسبح في البحر.",
    ]
    font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf").as_uri()
    style = f"@font-face {{ font-family: own; src: url({font}) }} p {{ font-family: own; width: 18em }}"
    body = "".join(f"<p dir=auto>{text}" for text in paragraphs)
    (tmp_path / "a.html").write_text(f"<meta charset=utf-8><style>{style}</style>{body}")
    page.goto((tmp_path / "a.html").as_uri())
    page.pdf(path=tmp_path / "a.pdf")
    assert texts(tmp_path / "a.pdf") == texts(tmp_path / "a.html")


@pytest.mark.slow
def test_openbookqas_book_as_a_browser_prints_it(public_data, page, tmp_path):
    """With `-s` this prints the counts that docs/documents.md gives."""
    sentences = [text[0].upper() + text[1:] for text in texts(public_data / "openbookqa/openbook.txt")]
    write_book(tmp_path, sentences)
    (tmp_path / "facts.txt").write_text("\n".join(sentences))
    page.goto((tmp_path / "book.html").as_uri())
    margin = dict.fromkeys(("top", "bottom", "left", "right"), "2cm")
    page.pdf(path=tmp_path / "book.pdf", display_header_footer=True, margin=margin)
    page.add_style_tag(content="body { columns: 2; text-align: justify } p { margin: 0; text-indent: 1em }")
    page.pdf(path=tmp_path / "columns.pdf", display_header_footer=True, margin=margin)
    questions = list(Source(str(public_data / "openbookqa/dev.jsonl")))
    expected = evidence(tmp_path / "facts.txt", questions)
    for name in "book.txt", "book.md", "book.html", "book.docx", "book.pdf", "columns.pdf":
        assert texts(tmp_path / name) == texts(tmp_path / "book.txt")  # so any method finds the same
        same = sum(one == other for one, other in zip(evidence(tmp_path / name, questions), expected, strict=True))
        print(f"{name}: the same evidence as one fact a line for {same} of {len(questions)} questions")
        assert same >= 0.95 * len(questions)
