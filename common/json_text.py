"""JSON that people read, with text in any script as it is written."""

import codecs
import json
import re
from typing import Any, TextIO

_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")
"""Control characters, the line breaks that `json` leaves alone, and lone surrogates."""


def json_line(content: Any, file: TextIO | None = None) -> str:
    """Return one line of JSON. For a `file` that is not UTF-8, as an old terminal, all but ASCII is escaped."""
    is_unicode = codecs.lookup(file and file.encoding or "utf-8").name == "utf-8"
    text = json.dumps(content, ensure_ascii=not is_unicode, default=str)
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
