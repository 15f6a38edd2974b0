"""The evidence that a saved model, or a generator alone, finds for questions."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from mcreason.common.checksums import verify_checksums
from mcreason.common.errors import UserError
from mcreason.common.process_group import Group
from mcreason.data.sources import Source
from mcreason.inference import saved
from mcreason.inference.answering import model_sources
from mcreason.inference.locate import MODEL, find_model
from mcreason.inference.lookup import LookupOptions
from mcreason.inference.models import FoundModel, LoadOptions
from mcreason.modeling.evidence import evidence_sources


def find_evidence(
    model: str, source: Source, group: Group, lookup: LookupOptions
) -> Iterator[evidence_sources.WithEvidence]:
    for _ in source:  # finds a bad row before weights load
        pass
    path = Path(model).expanduser()
    generators = [path, *(path / saved.EVIDENCE / kind / MODEL for kind in ("textual", "factual"))]
    generators = [folder for folder in generators if (folder / evidence_sources.DESCRIPTION).exists()]
    if generators and not (path / MODEL).exists():
        if lookup != LookupOptions():
            raise UserError(f"{model} is a generator, which searches no corpus")
        found = {evidence_sources.kind_of(folder): evidence_sources.open_source(folder, group) for folder in generators}
    else:
        named = FoundModel(model if lookup.corpus else find_model(model), LoadOptions(lookup=lookup))
        path, source = Path(named.location), replace(source, mend=named.mend)
        verify_checksums(path)
        retrieved = named.open_corpus(group)
        found = model_sources(path, group, retrieved) if named.kind == "saved" else {"given": evidence_sources.given}
        if retrieved:
            found.setdefault("retrieved", retrieved)
    if not found.keys() - {"given"}:
        raise UserError(f"the model in {path} has no generator or index: it makes no evidence of its own")
    return evidence_sources.add_evidence(source, found)
