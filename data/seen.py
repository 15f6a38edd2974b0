"""The questions that a model and its ancestors trained on, as digests. See docs/formats.md."""

import base64
import struct
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mcreason.common.errors import DamagedFile
from mcreason.common.files import read_versioned, write_json
from mcreason.common.question import Question
from mcreason.data.twins import Fingerprint, TwinIndex

SEEN, FORMAT_VERSION = "seen.json", 1
DEV_SEEN = "dev_seen.json"
"""The same record of a model's dev questions, which set its threshold for abstaining."""
MAX_PER_PASSAGE = 10
"""A passage with no more questions than this is theirs, even in a file that has few others."""


def common_passage(fingerprints: Sequence[Fingerprint]) -> int | None:
    """The digest of a passage that most questions share. Like an instruction, it does not make them alike."""
    counts = Counter(each.passage for each in fingerprints)
    return next((key for key, count in counts.items() if count > max(MAX_PER_PASSAGE, len(fingerprints) / 2)), None)


@dataclass(frozen=True)
class Seen:
    digests: frozenset[int] = frozenset()
    complete: bool = True
    """False if a model among the ancestors kept no record, so that more may have been seen."""

    @classmethod
    def of(cls, questions: Iterable[Question]) -> "Seen":
        index = TwinIndex(questions)
        passages = {each.passage for each in index.fingerprints if each.passage is not None}
        passages -= {common_passage(index.fingerprints)}
        return cls(frozenset(passages.union(*index.keys)))

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(self.digests | other.digests, self.complete and other.complete)

    def __contains__(self, question: Question) -> bool:
        """Whether it, a twin of it or its passage was trained on."""
        fingerprint = Fingerprint.of(question)
        return fingerprint.passage in self.digests or self.has_twin(fingerprint)

    def has_twin(self, fingerprint: Fingerprint) -> bool:
        return not self.digests.isdisjoint(fingerprint.lookups())

    def write(self, path: Path) -> None:
        packed = base64.b64encode(struct.pack(f"<{len(self.digests)}Q", *sorted(self.digests))).decode()
        write_json(path, {"format_version": FORMAT_VERSION, "complete": self.complete, "digests": packed})

    @classmethod
    def read(cls, path: Path) -> "Seen":
        """`UNKNOWN` if there is no such file, as in a model of an earlier release."""
        if not path.exists():
            return UNKNOWN
        content = read_versioned(path, FORMAT_VERSION)
        try:
            packed = base64.b64decode(content["digests"], validate=True)
            return cls(frozenset(digest for (digest,) in struct.iter_unpack("<Q", packed)), content["complete"] is True)
        except (KeyError, TypeError, ValueError, struct.error) as error:
            raise DamagedFile(f"{path} is damaged: {error}") from error


NOTHING, UNKNOWN = Seen(), Seen(complete=False)
