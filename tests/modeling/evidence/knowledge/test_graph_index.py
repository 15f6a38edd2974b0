import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from mcreason.common.errors import UserError
from mcreason.data.relations import Triple
from mcreason.modeling.evidence.knowledge.graph_index import Graph, build_graph

TRIPLES = [
    Triple("otter", "IsA", "swimmer", 1.0),
    Triple("café", "HasA", "awning", 2.0),
    Triple("otter", "IsA", "swimmer", 3.0),
    Triple("otter", "HasA", "whisker", 1.0),
]


def built(triples, path):
    build_graph(iter(triples), path)
    return Graph(path)


def test_lookup_and_membership(tmp_path):
    graph = built(TRIPLES, tmp_path / "odd #name? 100%" / "graph.sqlite")
    assert graph.lookup("otter") == [TRIPLES[3], TRIPLES[2]]
    assert graph.lookup("swimmer") == []
    assert Triple("café", "HasA", "awning", 9.0) in graph
    assert Triple("café", "IsA", "awning") not in graph
    assert graph.has_object("whisker")
    assert not graph.has_object("otter")
    assert list(graph.path.parent.iterdir()) == [graph.path]


def test_a_failed_build_leaves_the_old_index(tmp_path):
    def failing():
        yield TRIPLES[0]
        raise UserError("bad row")

    path = tmp_path / "graph"
    build_graph(TRIPLES, path)
    with pytest.raises(UserError, match="bad row"):
        build_graph(failing(), path)
    assert list(tmp_path.iterdir()) == [path]
    assert all(triple in Graph(path) for triple in TRIPLES)


def test_a_newer_format_is_refused(tmp_path):
    build_graph(TRIPLES, tmp_path / "graph")
    with closing(sqlite3.connect(tmp_path / "graph")) as database, database:
        database.execute("UPDATE about SET format_version = 3")
    with pytest.raises(UserError, match="format version 3"):
        Graph(tmp_path / "graph")


@pytest.mark.parametrize("content", [None, b"", b"IsA\totter\tswimmer\t1\n" * 50])
def test_missing_or_damaged(tmp_path, content):
    path = tmp_path / "graph"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(UserError, match="missing or damaged"):
        Graph(path)
    assert path.exists() == (content is not None)


BUILD = """
import sqlite3, sys
from pathlib import Path
from mcreason.modeling.evidence.knowledge.graph_index import build_graph
from mcreason.data.documents.triples import read_triples

dump, index = map(Path, sys.argv[1:])
build_graph(read_triples(dump), index)
(count,) = sqlite3.connect(index).execute("SELECT count(*) FROM triples").fetchone()
print(count, Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_memory_does_not_grow_with_the_dump(tmp_path):
    def peak_kilobytes(edges):
        with open(tmp_path / "dump.csv", "w") as file:
            for i in range(edges):
                file.write(f'/a/[]\t/r/IsA\t/c/en/s{i:0100}/n\t/c/en/o{i * 7919 % edges:0100}\t{{"weight": 1}}\n')
        output = subprocess.check_output([sys.executable, "-c", BUILD, tmp_path / "dump.csv", tmp_path / "graph"])
        count, peak = map(int, output.split())
        assert count == edges
        return peak

    # The text of the added edges alone is 40 MB.
    assert peak_kilobytes(300_000) < peak_kilobytes(100_000) + 8_000
