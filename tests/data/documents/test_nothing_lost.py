"""Text that looks like a header or like markup is still text."""

import openpyxl
import pytest

from books import texts, word_paragraph, write_docx
from mcreason.common.errors import UserError


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (path := tmp_path / name).write_text(content, "utf-8")
        return texts(path)

    return read


@pytest.mark.parametrize("name", ["facts.csv", "facts.txt"])
@pytest.mark.parametrize("fact", ["A cell has a nucleus, body, and wall", "Records have a name, id, text, and date"])
def test_a_fact_is_no_header(read, name, fact):
    facts = ["Owls fly.", f"{fact}.", "Hens lay eggs."]
    assert read(name, "\n".join(facts)) == facts


def test_a_row_among_others_is_no_header(read, tmp_path):
    assert read("words.csv", "Owls fly\nHens lay\nbody\nCows moo") == ["Owls fly.", "Hens lay.", "body.", "Cows moo."]
    rows = [("term", "definition"), ("torso", "body"), ("hen", "a fowl")]
    with pytest.raises(UserError, match="no column named `text`"):
        read("terms.csv", "\n".join(map(",".join, rows)))
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "terms.xlsx")
    with pytest.raises(UserError, match="no column named `text`"):
        texts(tmp_path / "terms.xlsx")


def test_a_title_with_commas_may_stand_above_the_header(read):
    assert read("facts.csv", "Facts, by Ann, 2020\nid,text\n1,Owls fly.") == ["Owls fly."]


def test_a_row_that_ends_before_its_text_gets_a_warning(read, caplog):
    assert read("facts.csv", "id,topic,text\n1,Owls fly.\n2,hens,Hens lay.") == ["Hens lay."]
    assert "1 rows end before their `text`, the first at line 2" in caplog.text


@pytest.mark.parametrize(("name", "content"), [("a.json", '["Owls fly."]'), ("a.jsonl", '"Owls fly."\n')])
def test_bare_strings_get_no_advice_about_questions(read, name, content):
    with pytest.raises(UserError, match="holds bare strings"):
        read(name, content)


@pytest.mark.parametrize("tag", ["<script>", "<title>", "<button>", "List<String>"])
def test_a_tag_that_markdown_speaks_of_hides_nothing(read, tag):
    found = read("page.md", f"Use {tag} with <b>care</b>.\n\nHens lay eggs.\n")
    assert found == [f"Use {tag} with care.", "Hens lay eggs."]


def test_an_exponent_does_not_join_its_number(read, tmp_path):
    page = "<p>The 2<sup>nd</sup> is 10<sup>3</sup> or 10<sup>-12</sup> m<sup>2</sup>.</p>"
    assert read("page.html", page) == ["The 2nd is 10^3 or 10^-12 m2."]
    up = '<w:r><w:rPr><w:vertAlign w:val="superscript"/></w:rPr><w:t>{}</w:t></w:r>'.format
    body = word_paragraph("A mole is 10", up(2), up(3), " or 1", "0 times 10", up(22), ".")
    assert texts(write_docx(tmp_path / "mole.docx", body)) == ["A mole is 10^23 or 10 times 10^22."]


def test_chinese_with_ascii_stops_is_split(read):
    assert read("owls.txt", "猫头鹰在夜间捕食.它吃老鼠!鸡会下蛋?" * 150)[:3] == [
        "猫头鹰在夜间捕食.",
        "它吃老鼠!",
        "鸡会下蛋?",
    ]
