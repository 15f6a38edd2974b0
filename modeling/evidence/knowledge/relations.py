"""Triples as sentences, with their verbs inflected."""

from functools import lru_cache

from mcreason.data.relations import VERB, Slot, Triple, plain_sentence
from mcreason.modeling.evidence.knowledge.entities import lemmas, usual_pos


def sentence(triple: Triple) -> str:
    """`Triple("ladle", "UsedFor", "serve broth")` is "Ladle is used for serving broth."."""
    return plain_sentence(triple, _InflectedSlot)


def gerund(phrase: str) -> str:
    """Turn "wash hands" into "washing hands"."""
    return format(_InflectedSlot(phrase), "action")


class _InflectedSlot(Slot):
    """A lemmatised phrase that inflects its first word to fit a template.

    `ing` and `to` apply to what is usually a verb, `action` (-ing) and `done` to whatever can be one.
    """

    def __format__(self, form: str) -> str:
        if form in ("a", "in"):
            return super().__format__(form)
        text = str(self)
        first, space, rest = (text.removeprefix("you ") if form in ("ing", "action") else text).partition(" ")
        if not form or lemmas(first).get(VERB) != first or (form in ("ing", "to") and usual_pos(first) != VERB):
            return text
        if form == "to":
            return f"to {text}"
        return _inflected(first, "VBN" if form == "done" else "VBG") + space + rest


@lru_cache(2**14)
def _inflected(verb: str, penn_tag: str) -> str:
    from lemminflect import getInflection

    return next(iter(getInflection(verb, penn_tag, inflect_oov=False)), verb)
