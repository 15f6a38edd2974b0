import zipfile

import pytest

from books import texts, write_docx
from books import word_paragraph as paragraph
from mcreason.common.errors import UserError


def test_a_document_reads_as_word_shows_it_with_its_changes_accepted(tmp_path):
    box = f"<w:txbxContent>{paragraph('Boxed text.')}</w:txbxContent>"
    body = [
        paragraph('<w:pPr><w:pStyle w:val="TOC1"/></w:pPr>', "Owls", "<w:r><w:tab/></w:r>", "1"),
        paragraph("<w:pPr><w:rPr><w:vanish/></w:rPr></w:pPr>", "Owls"),
        paragraph(
            "Owls sl",
            "<w:hyperlink><w:r><w:t>eep</w:t></w:r></w:hyperlink>",
            "<w:del><w:r><w:delText> never</w:delText></w:r></w:del>",
            "<w:moveFrom><w:r><w:t> moved</w:t></w:r></w:moveFrom>",
            "<w:r><w:rPr><w:vanish/></w:rPr><w:t> hidden</w:t></w:r>",
            "<w:r><w:instrText>PAGEREF x</w:instrText></w:r>",
            f"<w:r><mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback></w:r>",
            "<w:ins><w:r><w:tab/><w:t>by day.</w:t></w:r></w:ins>",
            " They are warm",
            "<w:r><w:noBreakHyphen/></w:r>",
            "blooded.",
        ),
        f"<w:tbl><w:tr><w:tc>{paragraph('Barn owl')}</w:tc><w:tc>{paragraph('90 cm')}</w:tc></w:tr></w:tbl>",
        f"<w:sdt><w:sdtContent>{paragraph('Cork floats', '<w:r><w:br/></w:r>', 'Ice melts')}</w:sdtContent></w:sdt>",
    ]
    parts = {"header1": paragraph("A header."), "comments": paragraph("Check."), "footnotes": paragraph("A note.")}
    assert texts(write_docx(tmp_path / "owls.docx", "".join(body), **parts)) == [
        "Owls.",
        "Boxed text.",
        "Owls sleep by day.",
        "They are warm-blooded.",
        "Barn owl; 90 cm.",
        "Cork floats.",
        "Ice melts.",
        "A note.",
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("<w:p>", r"is a damaged Word document \(mismatched tag"),
        ("<w:p>" * 2000, "is a damaged Word document .*nested over 1,000 deep"),
        (" " * 10_000_000, "unpacks to 10,000,1.. bytes, and the limit is"),
        ("<w:p/>", "has no sentences"),
    ],
    ids=["unclosed", "deep", "packed", "empty"],
)
def test_a_bad_document_is_refused(tmp_path, body, message):
    with pytest.raises(UserError, match=f"a.docx {message}"):
        texts(write_docx(tmp_path / "a.docx", body))


def test_a_cut_file_one_with_entities_and_another_archive_are_refused(tmp_path):
    path = write_docx(tmp_path / "a.docx", paragraph("Cork floats."))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserError, match="a.docx is damaged, or was not saved in full"):
        texts(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("word/document.xml", '<!DOCTYPE d [<!ENTITY e "Owls.">]><w:p><w:t>&e;</w:t></w:p>')
    with pytest.raises(UserError, match="it has a DOCTYPE"):
        texts(path)
    with zipfile.ZipFile(tmp_path / "a.epub", "w") as archive:
        archive.writestr("mimetype", "application/epub+zip")
    with pytest.raises(UserError, match="a.epub is an archive, or in a format that is not read"):
        texts(tmp_path / "a.epub")
