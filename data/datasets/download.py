"""From `NAME:SPLIT` to a local file, which is fetched into the cache on first use.

This does without pooch, which fetches from no `file://` mirror, keeps a proxy's sign-in page as the file when no
checksum is known, has no limit on size or lock between processes, and opens no zip with a password.
"""

import getpass
import os
import re
import shutil
import sys
import urllib.request
import zipfile
import zlib
from http.client import HTTPException
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from mcreason.common.errors import UserError
from mcreason.common.files import atomic_write, cache_folder, file_digest
from mcreason.common.locks import HostLock
from mcreason.data.datasets.catalog import DATA_SETS, find_data_set, find_split

MIRROR_VARIABLE = "MCREASON_DATA_MIRROR"
PASSWORD_VARIABLE = "MCREASON_RECLOR_PASSWORD"
TIMEOUT_SECONDS = 30.0
"""How long a server may stay silent; a slow download may take any time."""
MAX_BYTES = 2_000_000_000


def catalog_entry(source: str) -> tuple[str, str] | None:
    """The data set and split, if this is `NAME:SPLIT`. A file of that name wins over a data set."""
    if os.path.exists(source) or not (named := re.fullmatch(r"([\w.-]+):(\w*)", source)):
        return None
    name = find_data_set(named[1])
    return name, find_split(name, named[2])


def resolve(source: str) -> Path:
    """The local file for a path or for `NAME:SPLIT`."""
    path = Path(os.path.expanduser(source))
    if os.path.isdir(path) and source.lower() not in DATA_SETS:
        raise UserError(f"{path} is a folder; name a file in it.")
    if os.path.exists(path) and not os.path.isdir(path):
        return path
    if entry := catalog_entry(source):
        return _local_file(*entry)
    if source.lower() in DATA_SETS:
        raise UserError(f"{source} is a data set: add a split, as in {source}:train.")
    raise UserError(f"{path} does not exist. Give a file, or NAME:SPLIT such as reclor:train.")


def download(name: str) -> list[Path]:
    """Fetch those of a data set's splits that the cache lacks, and return the files of them all."""
    name = find_data_set(name)
    return [_local_file(name, split) for split in DATA_SETS[name].files]


def _local_file(name: str, split: str) -> Path:
    data_set = DATA_SETS[name]
    target = cache_folder() / "data" / name / data_set.files[split]
    sha256 = data_set.sha256.get(split)
    try:
        # No lock is taken for a file that is there, so a filled cache may be read-only.
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            with HostLock(target.parent / ".lock"):
                if not target.exists():
                    _obtain(name, target, sha256)
                    return target
        if sha256 and file_digest(target) != sha256:
            raise UserError(
                f"{target} is not the published file: its sha256 should be {sha256}. "
                "Delete it to fetch it again, or give its path in place of NAME:SPLIT to use it as it is."
            )
    except OSError as error:
        raise UserError(f"The cache cannot hold {target}: {error}. MCREASON_CACHE names another folder.") from error
    return target


def _obtain(name: str, target: Path, sha256: str | None) -> None:
    if zip_name := DATA_SETS[name].archive:
        archive = target.with_name(zip_name)
        if not archive.exists():
            _fetch(name, archive, None)
        _unpack(name, archive)
    else:
        _fetch(name, target, sha256)


def _fetch(name: str, target: Path, sha256: str | None) -> None:
    published = f"{DATA_SETS[name].address}/{target.name}"
    mirror = os.environ.get(MIRROR_VARIABLE)
    url = f"{mirror.rstrip('/')}/{name}/{target.name}" if mirror else published
    with atomic_write(target) as aside:
        try:
            _copy(url, aside, f"{name}/{target.name}")
            if sha256 and (found := file_digest(aside)) != sha256:
                raise ValueError(f"its sha256 is {found}, and should be {sha256}")
        except (OSError, HTTPException, ValueError) as error:
            raise UserError(
                f"Could not download {url}: {error}.\n"
                f"Get {published} some other way, put it at {target} and run the command again."
            ) from error


def _copy(url: str, target: Path, title: str) -> None:
    with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, target.open("wb") as file:
        if response.headers.get_content_type() == "text/html":
            raise ValueError("the server sent a web page in place of the file")
        size = int(response.headers.get("Content-Length", 0))
        with tqdm(desc=title, total=size or None, unit="B", unit_scale=True, file=sys.stderr) as bar:
            while chunk := response.read(1 << 16):
                bar.update(file.write(chunk))
                if max(size, file.tell()) > MAX_BYTES:
                    raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        if file.tell() < max(size, 1):
            raise ValueError(f"the transfer ended early, after {file.tell():,} bytes")


def _unpack(name: str, archive: Path) -> None:
    """Put every missing split beside the zip, so that the password is asked for once."""
    missing = [file for file in DATA_SETS[name].files.values() if not archive.with_name(file).exists()]
    by_hand = f"unpack it yourself and put {', '.join(missing)} in {archive.parent}"
    try:
        opened = zipfile.ZipFile(archive)
    except zipfile.BadZipFile as error:
        raise UserError(f"{archive} is not a zip file. Delete it to fetch it again.") from error
    with opened:
        members = {PurePosixPath(member.filename).name: member for member in opened.infolist()}
        for file in missing:
            if file not in members or members[file].file_size > MAX_BYTES:
                raise UserError(f"{archive} does not hold the published {file}. Delete it to fetch it again.")
        password = _password(name) if DATA_SETS[name].locked else None
        for file in missing:
            try:
                with (
                    opened.open(members[file], pwd=password) as packed,
                    atomic_write(archive.with_name(file)) as aside,
                    aside.open("wb") as unpacked,
                ):
                    shutil.copyfileobj(packed, unpacked)
            except NotImplementedError as error:
                raise UserError(f"Python cannot open {archive} ({error}): {by_hand}.") from error
            # One wrong password in 256 passes the zip's own check, and then looks like damage.
            except (RuntimeError, zipfile.BadZipFile, zlib.error, EOFError) as error:
                if password is None:
                    raise UserError(f"{archive} is damaged ({error}). Delete it to fetch it again.") from error
                raise UserError(f"The password does not open {archive}. Try again, or {by_hand}.") from error


def _password(name: str) -> bytes:
    data_set = DATA_SETS[name]
    readme = data_set.address.partition("/releases/")[0]
    print(
        f"{data_set.credit}: {data_set.terms}\n"
        f"The full terms are at {readme}, with the zip's password for those who accept them.",
        file=sys.stderr,
    )
    if password := os.environ.get(PASSWORD_VARIABLE):
        return os.fsencode(password)
    remedy = f"Run `mcreason data download {name}` in a terminal, or set {PASSWORD_VARIABLE}."
    if not (sys.stdin and sys.stdin.isatty()):
        raise UserError(f"{name} needs its zip's password, and there is no terminal to ask on. {remedy}")
    try:
        return os.fsencode(getpass.getpass("If you accept the terms, type the password: "))
    except EOFError as error:
        raise UserError(f"No password was given for {name}. {remedy}") from error
