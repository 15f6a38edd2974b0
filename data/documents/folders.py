"""The documents in a folder, and what else is there."""

import os
from pathlib import Path
from typing import NamedTuple

from mcreason.common.errors import UserError
from mcreason.data.documents.formats import is_document
from mcreason.data.listing import is_own_output

MAX_FILES = 100_000
"""In a folder and all below it, documents or not."""
MAX_DEPTH = 32
MAX_FILE_BYTES = 2_000_000_000
MAX_BYTES = 10_000_000_000

# Hidden files, the lock files of Office, and what Windows and macOS leave in folders and archives.
_UNSEEN = (".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini")


class Listing(NamedTuple):
    documents: list[Path]
    others: list[Path]
    """Files in formats that are not read, and links that lead nowhere."""


def list_documents(path: Path) -> Listing:
    """In the order of their names, the same on every system. Links are followed, but no folder is entered twice."""
    listing = Listing([], [])
    try:
        if path.is_dir():
            _walk(path, path, listing, set())
        else:
            listing.documents.append(path)
        sizes = {file: file.stat().st_size for file in listing.documents}
    except OSError as error:
        raise UserError(f"{error.filename} cannot be read: {error.strerror}.") from error
    for file, size in sizes.items():
        if size > MAX_FILE_BYTES:
            raise UserError(f"{file} has {size:,} bytes, and the limit for one file is {MAX_FILE_BYTES:,}. Split it.")
    if (total := sum(sizes.values())) > MAX_BYTES:
        raise UserError(f"the documents in {path} have {total:,} bytes, and the limit is {MAX_BYTES:,}.")
    return listing


def _walk(root: Path, folder: Path, listing: Listing, entered: set[Path]) -> None:
    if len(folder.parts) - len(root.parts) > MAX_DEPTH:
        raise UserError(f"{root} has folders that are nested over {MAX_DEPTH} deep, the limit.")
    entered.add(folder.resolve())
    for name in sorted(name for name in os.listdir(folder) if not name.startswith(_UNSEEN)):
        path = folder / name
        if is_own_output(path):  # answers that were written here would be evidence for the next ones
            continue
        if not os.path.isdir(path):
            (listing.documents if is_document(path) and os.path.isfile(path) else listing.others).append(path)
        # A link to a folder above the corpus would bring in all that lies beside it.
        elif (real := path.resolve()) not in entered and not root.resolve().is_relative_to(real):
            _walk(root, path, listing, entered)
        if len(entered) + len(listing.documents) + len(listing.others) > MAX_FILES:
            raise UserError(f"{root} has more files than the limit of {MAX_FILES:,}. Give a folder within it.")
