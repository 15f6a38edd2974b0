"""The paragraphs of HTML and Markdown, without scripts, menus, code and link targets."""

import codecs
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser
from itertools import islice
from pathlib import Path
from typing import Any

from mcreason.common.errors import UserError
from mcreason.data.documents.blocks import CHUNK_BYTES, Blocks, raised
from mcreason.data.documents.joining import Joiner
from mcreason.data.documents.sentences import is_ended, sentence_starts
from mcreason.data.documents.wrapping import WINDOW_LINES, Paragraph
from mcreason.data.formats.detection import read_lines

MAX_NESTING = 50
"""Of Markdown's lists and quotations. A list's item is a level too."""
MAX_TAG_CHARACTERS = 30_000_000
"""Of one tag, comment or script. A tag may hold a picture."""

_BLOCKS = """address article aside blockquote body caption center dd details div dl dt fieldset figcaption figure footer
    form h1 h2 h3 h4 h5 h6 header hr legend li main nav ol p pre section summary table td th ul"""
_SKIPPED = "annotation button canvas dialog iframe nav noscript rp rt script select style svg template textarea title"
_VOID = "area base br col embed hr img input link meta source track wbr"
_BLOCK_TAGS, _SKIPPED_TAGS, _VOID_TAGS = (frozenset(each.split()) for each in (_BLOCKS, _SKIPPED, _VOID))
_SKIPPED_ROLES = frozenset(("navigation", "banner", "contentinfo", "search", "doc-noteref", "doc-pagebreak", "doc-toc"))
_CLOSED_BY_THE_NEXT = frozenset(("dd", "dt", "li", "option", "p", "rp", "rt", "td", "th", "tr"))
_INVISIBLE = re.compile(r"display\s*:\s*none", re.IGNORECASE)
_CHARSET = re.compile(rb"""<(?:meta[^<>]*?charset|\?xml[^<>]*?encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
# Browsers read these names as the larger encodings that pages really use.
_SUPERSETS = {"iso8859-1": "cp1252", "ascii": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932", "utf-16": "utf-8"}
_UNENDED_TAG = re.compile(r"<[a-zA-Z](?:[^<]*+<){10000}")
_FOOTNOTE = re.compile(r"\[\^[^\]\s]{1,30}\]:?")


def html_paragraphs(path: Path) -> Iterator[Paragraph]:
    with path.open("rb") as file:
        encoding = _encoding(file.read(4096), path)
    try:
        with path.open(encoding=encoding) as text:
            yield from _parsed(iter(lambda: text.read(CHUNK_BYTES), ""), path)
    except UnicodeError as error:
        name = encoding.removesuffix("-sig").upper()
        raise UserError(f"{path} is not {name} text. Save it as UTF-8, or correct its <meta charset>.") from error


def _encoding(start: bytes, path: Path) -> str:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if start.startswith(codecs.BOM_UTF8) or not (declared := _CHARSET.search(start)):
        return "utf-8-sig"
    try:
        name = codecs.lookup(declared[1].decode()).name
        b" ".decode(name, "ignore")  # refuses a codec that is not for text
    except (LookupError, UnicodeError) as error:
        raise UserError(f"{path} names the unknown encoding {declared[1].decode()}. Save it as UTF-8.") from error
    return _SUPERSETS.get(name, name)


def _parsed(chunks: Iterable[str], path: Path) -> Iterator[Paragraph]:
    parser = _Parser()
    for chunk in chunks:
        if "\0" in chunk:
            raise UserError(f"{path} is not text, or is in UTF-16 with no byte-order mark. Save it as UTF-8.")
        parser.feed(chunk)
        if len(parser.rawdata) > MAX_TAG_CHARACTERS:
            raise UserError(
                f"{path} has a tag, comment or script of over {MAX_TAG_CHARACTERS:,} characters, the limit."
            )
        if not parser.cdata_elem and _UNENDED_TAG.match(parser.rawdata):  # which each chunk would parse again
            raise UserError(f"{path} is damaged: the tag that starts {parser.rawdata[:40]!r} never ends.")
        yield from parser.blocks.take()
    # This ends the last block. `close` would take quadratic time over a tag that never ends, and make text of it.
    parser.feed(f"{' ' * 40}<br>")
    parser.end_block()
    parser.blocks.mark_row(starts=False)
    yield from parser.blocks.take()


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = Blocks()
        self._text: list[str] = []
        self._is_raised = False
        """Whether the next text starts a superscript."""
        self._open: list[str] = []
        self._counts: Counter[str] = Counter()
        self._skipped_from: int | None = None
        """The depth of the outermost open element whose text is left out."""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._is_raised |= tag == "sup"
        last = self._open[-1] if self._open else ""
        if last in _CLOSED_BY_THE_NEXT and (tag == last or (last == "p" and tag in _BLOCK_TAGS)):
            self.handle_endtag(last)
        if self._skipped_from is None:
            if tag == "br":
                self._end_line()
                self.blocks.add("\n")
            self._mark(tag, starts=True)
            if tag not in _VOID_TAGS and self._is_skipped(tag, dict(attrs)):
                self._skipped_from = len(self._open)
        if tag not in _VOID_TAGS:
            self._open.append(tag)
            self._counts[tag] += 1

    def handle_endtag(self, tag: str) -> None:
        if not self._counts[tag]:
            return
        if self._skipped_from is None:
            self._mark(tag, starts=False)
        closed = None
        while closed != tag:
            self._counts[closed := self._open.pop()] -= 1
        if self._skipped_from is not None and len(self._open) <= self._skipped_from:
            self._skipped_from = None
            self._mark(tag, starts=False)

    def handle_data(self, data: str) -> None:
        if self._skipped_from is None:
            self._text.append(raised(self._text[-1], data) if self._is_raised and self._text else data)
        self._is_raised = False

    def parse_marked_section(self, i: int, report: Any = 1) -> int:
        """A browser takes `<![...>` for a comment, where the base class fails on a keyword that it does not know."""
        return self.parse_bogus_comment(i)

    def _is_skipped(self, tag: str, attributes: dict[str, str | None]) -> bool:
        return bool(
            tag in _SKIPPED_TAGS
            or (tag == "code" and self._counts["pre"])
            or (tag == "a" and (self._counts["sup"] or "headerlink" in (attributes.get("class") or "")))
            or (tag in ("header", "footer") and not any(self._counts[each] for each in ("article", "main", "section")))
            or attributes.get("role") in _SKIPPED_ROLES
            or attributes.get("hidden", "until-found") != "until-found"
            or _INVISIBLE.search(attributes.get("style") or "")
        )

    def _mark(self, tag: str, starts: bool) -> None:
        if tag in ("tr", "table"):
            self.end_block()
            self.blocks.mark_row(starts and tag == "tr")
        elif tag in _BLOCK_TAGS:
            self.end_block()

    def end_block(self) -> None:
        self._end_line()
        self.blocks.end_block()

    def _end_line(self) -> None:
        text, self._text = "".join(self._text), []
        if self._counts["pre"]:
            self.blocks.add(text)
        elif lines := [line for each in text.split("\n") if (line := each.strip())]:
            self.blocks.add(Joiner(lines).join(lines)[0])


def markdown_paragraphs(path: Path) -> Iterator[Paragraph]:
    return _parsed(_as_html(path), path)


def _as_html(path: Path) -> Iterator[str]:
    """A part at a time. Each part's last block may be unfinished, so it starts the next."""
    from markdown_it import MarkdownIt

    markdown = MarkdownIt("commonmark", {"maxNesting": MAX_NESTING + 2}).enable(["table", "strikethrough"])
    lines = (_FOOTNOTE.sub("", text) for _, text in read_lines(path))
    held = _without_front_matter(list(islice(lines, 100)))
    references: dict[str, Any] = {}
    while held:
        more = list(islice(lines, max(5 * WINDOW_LINES, len(held))))
        held += more
        tokens = markdown.parse("".join(held), references)
        if any(token.level > MAX_NESTING for token in tokens):
            raise UserError(f"{path} has lists or quotations that are nested over {MAX_NESTING} deep, the limit.")
        cut, line = len(tokens), len(held)
        for index, token in enumerate(tokens if more else ()):
            if token.map and (token.level == 0 or (token.level == 1 and token.type == "list_item_open")):
                cut, line = index, token.map[0]
        for token in tokens[:cut]:
            _keep_named_tags(token.children or [])
            if token.children and token.level == 1:
                _keep_facts_apart(token.children)
        yield markdown.renderer.render(tokens[:cut], markdown.options, references)
        held = held[line:]


def _without_front_matter(lines: list[str]) -> list[str]:
    if len(lines) > 2 and lines[0].strip() == "---" and re.match(r"[\w-]+:", lines[1]):
        ends = (number for number, line in enumerate(lines[1:], 2) if line.strip() in ("---", "..."))
        return ["\n", *lines[next(ends, 0) :]]
    return lines


def _keep_named_tags(tokens: list[Any]) -> None:
    """In "a <script> tag" and "List<String>" the tag is text. As markup that never ends, it would hide what follows."""
    tags = [token for token in tokens if token.type == "html_inline"]
    closed = {token.content.strip("</> ").lower() for token in tags if token.content.startswith("</")}
    closed |= _VOID_TAGS | _BLOCK_TAGS
    for token in tags:
        if (name := token.content[1:-1].lower()).isalnum() and name not in closed:
            token.type = "text"


def _keep_facts_apart(tokens: list[Any]) -> None:
    """Markdown joins a paragraph's lines. Lines with no sentence end among them are a list of facts all the same."""
    text = " ".join(token.content.strip() for token in tokens if token.content)
    if not (is_ended(text) or text.endswith(":") or any(sentence_starts(text))):
        for token in tokens:
            token.type = "hardbreak" if token.type == "softbreak" else token.type
