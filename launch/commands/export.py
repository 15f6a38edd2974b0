from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TextIO

from mcreason.common.errors import UserError
from mcreason.launch.flags import MODEL_HELP, add_command

FORMATS = ("transformers", "onnx")


def add_to(top: Any) -> None:
    parser = add_command(top, "export", export)
    parser.add_argument("model", metavar="MODEL", help=f"{MODEL_HELP}; or an NLI classifier")
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="a new or empty folder")
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=("transformers", "onnx"),
        default="transformers",
        help="the first by default",
    )


def export(options: Namespace, results: TextIO) -> None:
    """Write a model that runs without mcreason, for transformers or as ONNX."""
    from mcreason.inference.models import FoundModel, LoadOptions

    folder = options.folder.expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{options.folder} is not an empty folder, so it is left alone. Give a new one.")
    if options.format == "onnx" and not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise UserError("--format onnx needs more packages: pip install 'mcreason[onnx]'")
    model = FoundModel(options.model, LoadOptions(precision="fp32"))
    from mcreason.inference.export import exporting

    checked, difference = exporting.export(model, folder, options.format)
    print(f"{options.folder}: within {difference:.1e} of the model's probabilities in {checked} checks", file=results)
