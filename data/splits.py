"""The train, dev and test questions that a recipe names."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from mcreason.common.errors import UserError
from mcreason.common.preloaded import preloaded
from mcreason.data import file_set
from mcreason.data.config import DataConfig
from mcreason.data.formats import pipes
from mcreason.data.overlap import QuestionIndex, passage_key, short_digest
from mcreason.data.seen import NOTHING, Seen, common_passage
from mcreason.data.sources import Source, Subset, content_digest
from mcreason.data.twins import TwinIndex, linked_groups

_FEW = 10
"""Where fewer questions than this are wanted for dev, any number will do."""
_NO_DEV = "Give data.dev=FILE, or data.dev_fraction=null data.folds=null to train without a score."


class Groups(NamedTuple):
    """The positions of the questions that can be held out, in groups that must stay on one side."""

    groups: list[list[int]]
    total: int
    """All the questions, with those that the starting model has seen."""
    note: str = ""
    """What the title of a held-out part must add."""


def check_exists(data: DataConfig) -> None:
    """Refuse a missing file or an unknown data set, without reading or downloading anything."""
    for name in _named(data)["train"].files.names:
        file_set.check_exists(name)
        if pipes.is_pipe(name):
            raise UserError(f"{name} is a pipe, and training reads its data more than once. Save it as a file.")


def sources_of(data: DataConfig, seen: Seen = NOTHING) -> dict[str, Source]:
    """By split. Dev is held out first, then overlap is removed, and the limits come last.

    `seen` is what the starting model was trained on, none of which is held out.
    """
    check_exists(data)
    return preloaded("splits", (repr(data), seen), partial(_split, data, seen))


def _split(data: DataConfig, seen: Seen) -> dict[str, Source]:
    sources = _named(data)
    whole = sources["train"]
    if data.holds_out:
        found = split_groups(whole, data, seen)
        if not found.groups:
            raise UserError(
                f"The starting model was trained on every question of {whole.title}, or on its twin or its passage, "
                f"so none can be held out to score it. {_NO_DEV}"
            )
        held, title = _fold(found, data, whole.title) if data.fold else _share(found, data, whole.title)
        rest = frozenset(range(found.total)) - held
        sources["train"] = replace(whole, subset=Subset(rest, f"{whole.title} without the {len(held):,} held out"))
        sources["dev"] = replace(whole, subset=Subset(held, title + found.note))
    if data.remove_overlap:
        sources["train"] = _without_overlap(sources, twins=data.split_rule == "twins")
    limits = {"train": data.train_limit, "dev": data.dev_limit, "test": None}
    return {split: replace(sources[split], limit=limit) for split, limit in limits.items() if split in sources}


def digests(sources: Mapping[str, Source]) -> dict[str, str]:
    """Each split's content, by its key in a recipe. This reads every question, and so finds any bad one."""
    return {
        f"data.{split}": content_digest(source if split == "test" else source.labelled())
        for split, source in sources.items()
    }


def _named(data: DataConfig) -> dict[str, Source]:
    if not data.train_names:
        raise UserError("data.train is not set: give a file, or NAME:SPLIT such as reclor:train")
    if data.folds == 1 or (data.fold or 0) > (data.folds or 0):
        raise UserError("data.folds must be 2 or more, and data.fold, if it is set, from 1 to data.folds")
    others = {split: name for split, name in (("dev", None if data.fold else data.dev), ("test", data.test)) if name}
    source = partial(Source, mend=data.mend, config=data, files=file_set.FileSet(*data.train_names, *others.values()))
    first, *more = data.train_names
    return {"train": source(first, more=tuple(more))} | {split: source(name) for split, name in others.items()}


def split_groups(source: Source, data: DataConfig, seen: Seen = NOTHING) -> Groups:
    """Group twins and each passage's questions. The order follows from the texts and the seed, not from the rows'."""
    keys, note = list(map(passage_key, source)), ""
    if data.split_rule == "passage":
        groups = linked_groups([key] for key in keys)
    else:
        index = TwinIndex(source)
        common, links, is_seen = common_passage(index.fingerprints), [], []
        for position, each in enumerate(index.fingerprints):
            passage = [] if each.passage in (None, common) else [each.passage]
            if common is not None and each.passage == common:
                keys[position], note = each.whole.to_bytes(8), "; train too has the passage that most questions share"
            links.append([keys[position], *passage, *index.keys[position]])
            is_seen.append(seen.has_twin(each) or not seen.digests.isdisjoint(passage))
        groups = [group for group in linked_groups(links) if not any(is_seen[position] for position in group)]
        if kept := len(keys) - sum(map(len, groups)):
            note += f"; the {kept:,} that the starting model has seen stay in train"
    groups.sort(key=lambda group: short_digest(str(data.split_seed), min(keys[each] for each in group).hex()))
    return Groups(groups, len(keys), note)


def _share(found: Groups, data: DataConfig, title: str) -> tuple[frozenset[int], str]:
    groups, total, fraction = found.groups, found.total, data.dev_fraction or 0
    if len(groups[0]) == total:
        raise UserError(
            f"data.dev_fraction: {title} has only one passage, or one question and its twins, so none can be held "
            f"out. {_NO_DEV}"
        )
    # Half of the new questions stay in train, or the starting model would learn nothing.
    wanted = min(fraction * total, max(fraction, 0.5) * sum(map(len, groups)))
    held: list[int] = []
    passed = []
    for group in groups:
        if len(held) + len(group) / 2 <= wanted and len(held) + len(group) < total:
            held += group
        else:
            passed.append(group)
    if passed and (not held or (len(held) < wanted / 2 and data.split_rule == "twins")):
        smallest = min(passed, key=len)
        if not held or len(smallest) <= total / 2:
            held = smallest
        elif wanted >= _FEW:
            raise UserError(
                f"data.dev_fraction: {len(smallest):,} of the {total:,} questions of {title} are twins or share a "
                f"passage, which leaves only {len(held)} to hold out. {_NO_DEV}"
            )
    return frozenset(held), f"{len(held) / total:.0%} of {title}, held out"


def _fold(found: Groups, data: DataConfig, title: str) -> tuple[frozenset[int], str]:
    assert data.fold and data.folds
    if len(found.groups) < data.folds:
        raise UserError(
            f"data.folds is {data.folds}, but {title} has only {len(found.groups)} passages or lone questions to hold "
            f"out, counting twins as one{found.note}."
        )
    folds: list[list[int]] = [[] for _ in range(data.folds)]
    for group in sorted(found.groups, key=len, reverse=True):
        min(folds, key=len).extend(group)
    return frozenset(folds[data.fold - 1]), f"fold {data.fold} of {data.folds} of {title}"


def _without_overlap(sources: Mapping[str, Source], twins: bool) -> Source:
    train, others = sources["train"], [source for split, source in sources.items() if split != "train"]
    index = QuestionIndex(chain(*others))
    twinned = TwinIndex(train).find_all(chain(*others)) if twins else set()
    positions = sorted(train.subset.positions) if train.subset else None
    shared = [position in twinned or bool(index.matches(question)) for position, question in enumerate(train)]
    kept = frozenset(each for each, found in zip(positions or range(len(shared)), shared, strict=True) if not found)
    if not kept:
        raise UserError(f"data.remove_overlap leaves nothing: every question of {train.title} is in dev or test.")
    title = f"{train.title}, less {sum(shared):,} that are in dev or test"
    return replace(train, subset=Subset(kept, title)) if any(shared) else train
