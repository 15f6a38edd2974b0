"""`mcreason evidence`."""

from argparse import Namespace
from pathlib import Path
from typing import Any, TextIO

from mcreason.common.errors import UserError
from mcreason.launch.answers import checked, process_group
from mcreason.launch.flags import MODEL_HELP, add_command, add_file, add_processes


def add_to(top: Any) -> None:
    parser = add_command(top, "evidence", evidence)
    parser.add_argument("model", metavar="MODEL", help=f"{MODEL_HELP}, or a generator")
    add_file(parser)
    add_processes(parser)


def evidence(options: Namespace, results: TextIO) -> None:
    """Print questions with the evidence that a model or a generator finds for them, as JSON Lines."""
    from mcreason.common.checksums import verify_checksums
    from mcreason.inference import saved
    from mcreason.inference.answering import model_sources
    from mcreason.inference.locate import find_model
    from mcreason.modeling.evidence import evidence_sources
    from mcreason.training.evidence.pipeline import write_evidenced

    path = Path(options.model).expanduser()
    with process_group() as group:
        alone = [path, *(path / saved.EVIDENCE / kind / "model" for kind in ("textual", "factual"))]
        alone = [folder for folder in alone if (folder / evidence_sources.DESCRIPTION).exists()]
        if alone and not (path / "model").exists():
            found = {evidence_sources.kind_of(folder): evidence_sources.open_source(folder, group) for folder in alone}
            questions = checked(options, mend=True).source
        else:
            path = find_model(options.model)
            verify_checksums(path)
            found = model_sources(path, group)
            questions = checked(options, saved.read_manifest(path)["mend"]).source
        if not found.keys() - {"given"}:
            raise UserError(f"the model in {path} has no generator or index: it makes no evidence of its own")
        write_evidenced(evidence_sources.add_evidence(questions, found), results)
