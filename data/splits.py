"""The train, dev and test questions that a recipe names."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import chain

from mcreason.common.errors import UserError
from mcreason.data import file_set
from mcreason.data.config import DataConfig
from mcreason.data.formats import pipes
from mcreason.data.overlap import QuestionIndex, passage_key, short_digest
from mcreason.data.sources import Source, Subset, content_digest


def check_exists(data: DataConfig) -> None:
    """Refuse a missing file or an unknown data set, without reading or downloading anything."""
    for name in _named(data)["train"].files.names:
        file_set.check_exists(name)
        if pipes.is_pipe(name):
            raise UserError(f"{name} is a pipe, and training reads its data more than once. Save it as a file.")


def sources_of(data: DataConfig) -> dict[str, Source]:
    """By split. Dev is held out first, then overlap is removed, and the limits come last."""
    check_exists(data)
    sources = _named(data)
    whole = sources["train"]
    if data.fold or (data.dev_fraction and not data.dev):
        groups = _shuffled_groups(whole, data.split_seed)
        held, title = _fold(groups, data, whole.title) if data.fold else _share(groups, data, whole.title)
        rest = frozenset(chain.from_iterable(groups)) - held
        sources["train"] = replace(whole, subset=Subset(rest, f"{whole.title} without the {len(held):,} held out"))
        sources["dev"] = replace(whole, subset=Subset(held, title))
    if data.remove_overlap:
        sources["train"] = _without_overlap(sources)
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


def _shuffled_groups(source: Source, seed: int) -> list[list[int]]:
    """The positions of each passage's questions. The order follows from the texts and the seed, not from the rows'."""
    groups: dict[bytes, list[int]] = defaultdict(list)
    for position, question in enumerate(source):
        groups[passage_key(question)].append(position)
    return [groups[key] for key in sorted(groups, key=lambda key: short_digest(str(seed), key.hex()))]


def _share(groups: list[list[int]], data: DataConfig, title: str) -> tuple[frozenset[int], str]:
    if len(groups) < 2:
        raise UserError(f"data.dev_fraction: {title} has only one passage or question, so none can be held out.")
    total = sum(map(len, groups))
    wanted = (data.dev_fraction or 0) * total
    held: list[int] = []
    for group in groups:
        if len(held) + len(group) / 2 <= wanted and len(held) + len(group) < total:
            held += group
    held = held or min(groups, key=len)
    return frozenset(held), f"{len(held) / total:.0%} of {title}, held out"


def _fold(groups: list[list[int]], data: DataConfig, title: str) -> tuple[frozenset[int], str]:
    assert data.fold and data.folds
    if len(groups) < data.folds:
        raise UserError(f"data.folds is {data.folds}, but {title} has only {len(groups)} passages or lone questions.")
    folds: list[list[int]] = [[] for _ in range(data.folds)]
    for group in sorted(groups, key=len, reverse=True):
        min(folds, key=len).extend(group)
    return frozenset(folds[data.fold - 1]), f"fold {data.fold} of {data.folds} of {title}"


def _without_overlap(sources: Mapping[str, Source]) -> Source:
    train = sources["train"]
    index = QuestionIndex(question for split in sources if split != "train" for question in sources[split])
    positions = sorted(train.subset.positions) if train.subset else None
    shared = [bool(index.matches(question)) for question in train]
    kept = frozenset(each for each, found in zip(positions or range(len(shared)), shared, strict=True) if not found)
    if not kept:
        raise UserError(f"data.remove_overlap leaves nothing: every question of {train.title} is in dev or test.")
    title = f"{train.title}, less {sum(shared):,} that are in dev or test"
    return replace(train, subset=Subset(kept, title)) if any(shared) else train
