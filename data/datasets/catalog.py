"""The public data sets that can be named as `NAME:SPLIT`, and where their authors publish them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches

from mcreason.common.errors import UserError


@dataclass(frozen=True)
class DataSet:
    credit: str
    terms: str
    address: str
    """The URL of the folder that holds the files."""
    files: dict[str, str]
    """Each split's file name."""
    sha256: dict[str, str] = field(default_factory=dict)
    """By split, where it is known."""
    archive: str | None = None
    """The zip that holds the files, if they are not published one by one."""
    locked: bool = False
    """The zip has a password, which goes to those who accept the terms."""


_GITHUB = "https://raw.githubusercontent.com"

DATA_SETS = {
    "reclor": DataSet(
        credit="ReClor, Yu et al. 2020",
        terms=(
            "For non-commercial research only. Its passages come from websites and books that its authors neither own "
            "nor answer for. You may not copy, sell or otherwise use the passages, or data derived from them, for "
            "commercial gain, and the authors may end your access at any time."
        ),
        address="https://github.com/yuweihao/reclor/releases/download/v1",
        files={"train": "train.json", "dev": "val.json", "test": "test.json"},
        archive="reclor_data.zip",
        locked=True,
    ),
    "logiqa": DataSet(
        credit="LogiQA, Liu et al. 2020",
        terms="None stated by its authors; AGIEval lists it as CC BY-NC-SA 4.0.",
        address=f"{_GITHUB}/lgw863/LogiQA-dataset/ff6c4cbca47627b3ac2da94a29fa28204a167b41",
        files={"train": "Train.txt", "dev": "Eval.txt", "test": "Test.txt"},
    ),
    "logiqa2": DataSet(
        credit="LogiQA 2.0, Liu et al. 2023",
        terms="CC BY-NC-SA 4.0",
        address=f"{_GITHUB}/csitfun/LogiQA2.0/955e1d3df6c59d9bfb44d9913da1e1a27ec14e18/logiqa/DATA/LOGIQA",
        files={"train": "train.txt", "dev": "dev.txt", "test": "test.txt"},
    ),
    "cosmosqa": DataSet(
        credit="CosmosQA, Huang et al. 2019",
        terms="CC BY 4.0",
        address="https://github.com/wilburOne/cosmosqa/raw/master/data",
        files={"train": "train.csv", "dev": "valid.csv", "test": "test.jsonl"},
        sha256={
            "train": "d8d5ca1f9f6534b6530550718591af89372d976a8fc419360fab4158dee4d0b2",
            "dev": "a6a94fc1463ca82bb10f98ef68ed535405e6f5c36e044ff8e136b5c19dea63f3",
            "test": "70005196dc2588b95de34f1657b25e2c1a4810cfe55b5bb0c0e15580c37b3ed0",
        },
    ),
    "commonsenseqa": DataSet(
        credit="CommonsenseQA, Talmor et al. 2019",
        terms="MIT",
        address="https://s3.amazonaws.com/commensenseqa",  # The bucket is spelt so.
        files={
            "train": "train_rand_split.jsonl",
            "dev": "dev_rand_split.jsonl",
            "test": "test_rand_split_no_answers.jsonl",
        },
        sha256={
            "train": "58ffa3c8472410e24b8c43f423d89c8a003d8284698a6ed7874355dedd09a2fb",
            "dev": "3210497fdaae614ac085d9eb873dd7f4d49b6f965a93adadc803e1229fd8a02a",
            "test": "b426896d71a9cd064cf01cfaf6e920817c51701ef66028883ac1af2e73ad5f29",
        },
    ),
    "openbookqa": DataSet(
        credit="OpenBookQA, Mihaylov et al. 2018",
        terms="See its authors' page, https://github.com/allenai/OpenBookQA.",
        address="https://ai2-public-datasets.s3.amazonaws.com/open-book-qa",
        files={"train": "train.jsonl", "dev": "dev.jsonl", "test": "test.jsonl", "book": "openbook.txt"},
        archive="OpenBookQA-V1-Sep2018.zip",
    ),
    "omcs": DataSet(
        credit="Open Mind Common Sense, Singh et al. 2002",
        terms="Distributed with ConceptNet.",
        address="https://s3.amazonaws.com/conceptnet/downloads/2018",
        files={"train": "omcs-sentences-free.txt"},
        sha256={"train": "ec6c2631d6c2be32cf4332b025aa35064172c26168e89657477ecadf612ec41d"},
    ),
    "cos-e": DataSet(
        credit="CoS-E, Rajani et al. 2019",
        terms="BSD-3-Clause",
        address=f"{_GITHUB}/salesforce/cos-e/fd0cafcc3e30fd24e3e1742934e8fcbf677315c9/data/v1.11",
        files={"train": "cose_train_v1.11.jsonl", "dev": "cose_dev_v1.11.jsonl"},
        sha256={
            "train": "001661838a3185ee96b94ea012370f1e815a63f346bab3341ad2778f9e30def1",
            "dev": "6102766eb61c9f50b36513ca234bf542cf880b170cd84e16374eb22a82f6ba11",
        },
    ),
    "conceptnet100k": DataSet(
        credit="ConceptNet-100K, Li et al. 2016",
        terms="CC BY-SA 4.0",
        address="https://home.ttic.edu/~kgimpel/comsense_resources",
        files={"train": "train100k.txt.gz", "dev1": "dev1.txt.gz", "dev2": "dev2.txt.gz", "test": "test.txt.gz"},
    ),
    "conceptnet5": DataSet(
        credit="ConceptNet 5.7, Speer et al. 2017",
        terms="CC BY-SA 4.0",
        address="https://s3.amazonaws.com/conceptnet/downloads/2019/edges",
        files={"train": "conceptnet-assertions-5.7.0.csv.gz"},
        sha256={"train": "accd65fe94038584295574ddc26e1500c1919c8c4532bf771811cafd0948af7e"},
    ),
}


def find_data_set(name: str) -> str:
    """The catalog's spelling of a data set's name."""
    if name.lower() not in DATA_SETS:
        raise UserError(f"There is no data set {name!r}. {_nearest(name, DATA_SETS)}")
    return name.lower()


def find_split(name: str, split: str) -> str:
    """The catalog's spelling of one of this data set's splits."""
    files = DATA_SETS[name].files
    wanted = split.lower()
    if wanted in ("dev", "val", "valid", "validation"):
        wanted = "dev1" if "dev1" in files else "dev"
    if wanted not in files:
        raise UserError(f"{name} has no split {split!r}. {_nearest(split, files)}")
    return wanted


def _nearest(word: str, known: Iterable[str]) -> str:
    nearest = get_close_matches(word.lower(), known, n=1)
    return (f"Did you mean {nearest[0]!r}? " if nearest else "") + f"Choose from: {', '.join(known)}."
