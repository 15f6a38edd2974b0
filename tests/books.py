"""Documents for tests, written here from plain text."""

import textwrap
import zipfile
import zlib
from html import escape

from mcreason.data.documents.corpus import read_corpus


def texts(path):
    return [sentence.text for sentence in read_corpus(path)]


def read(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return texts(folder / name)


def line(text, y, x=72, size=10):
    """What draws a line of Courier, whose letters are 0.6 of its size wide, on a page of 612 by 792 points."""
    return f"BT /F {size} Tf {x} {y} Td <{text.encode('cp1252').hex()}> Tj ET\n"


def column(lines, y=700, x=72, size=10):
    return "".join(line(text, y - 1.2 * size * row, x, size) for row, text in enumerate(lines) if text)


SCAN = "q 612 0 0 792 0 0 cm /I Do Q\n"


def write_pdf(path, pages, trailer=""):
    """Each page is what `line`, `column` and `SCAN` give."""
    kids = " ".join(f"{5 + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}/MediaBox[0 0 612 792]>>".encode(),
        b"<</Type/Font/Subtype/Type1/BaseFont/Courier/Encoding/WinAnsiEncoding>>",
        b"<</Subtype/Image/Width 1/Height 1/ColorSpace/DeviceGray/BitsPerComponent 8/Length 1>>stream\nA\nendstream",
    ]
    for page in pages:
        resources, content = "<</Font<</F 3 0 R>>/XObject<</I 4 0 R>>>>", zlib.compress(page.encode())
        objects.append(f"<</Type/Page/Parent 2 0 R/Resources{resources}/Contents {len(objects) + 2} 0 R>>".encode())
        objects.append(b"<</Filter/FlateDecode/Length %d>>stream\n%s\nendstream" % (len(content), content))
    data, table = bytearray(b"%PDF-1.4\n"), f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(data):010} 00000 n \n"
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    end = f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R{trailer}>>\nstartxref\n{len(data)}\n%%EOF\n"
    path.write_bytes(data + (table + end).encode())
    return path


def wrapped(paragraphs, width=70):
    return [text for paragraph in paragraphs for text in (*textwrap.wrap(paragraph, width), "")]


def write_book_pdf(path, paragraphs, lines_on_a_page=40):
    lines = wrapped(paragraphs)
    pages = [lines[start : start + lines_on_a_page] for start in range(0, len(lines), lines_on_a_page)]
    margins = (line("A Book of Facts", 750) + line(str(number), 40, 300) for number in range(1, len(pages) + 1))
    return write_pdf(path, [margin + column(page) for margin, page in zip(margins, pages, strict=True)])


def word_paragraph(*runs):
    """A run is its text, or its XML."""
    return f"<w:p>{''.join(run if run[0] == '<' else f'<w:r><w:t>{escape(run)}</w:t></w:r>' for run in runs)}</w:p>"


def write_docx(path, body, **parts):
    namespace = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {"document": f"<w:body>{body}</w:body>", **parts}.items():
            archive.writestr(f"word/{name}.xml", f"<w:{name} {namespace}>{content}</w:{name}>")
    return path
