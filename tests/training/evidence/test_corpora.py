import gzip

import pytest

from mcreason.common.errors import UserError
from mcreason.data.columns.rows import MAX_LINE
from mcreason.data.documents.triples import read_labelled_triples, read_triples
from mcreason.data.relations import Triple
from mcreason.training.evidence.corpora import read_explanations, read_pairs, read_sentences

TRIPLES = "IsA\tGannet\tsea bird\t2.5\nHasA\tgannet\twheel\t0\n\nPartOf\tkeel\tyawl\n"
DUMP = (
    '/a/[]\t/r/IsA\t/c/fr/fou\t/c/en/bird\t{"weight": 1.0}\n'
    '/a/[]\t/r/IsA\t/c/en/gannet/n/wikt/en_1\t/c/en/sea_bird/n\t{"dataset": "/d/x", "weight": 2.5}\n'
    '/a/[]\t/r/FormOf\t/c/en/keels\t/c/en/keel\t{"weight": 1.0}\n'
    '/a/[]\t/r/Synonym\t/c/en/keel/n\t/c/en/keel/v\t{"weight": 1.0}\n'
    '/a/[]\t/r/IsA\t/c/en/keel\t/c/enm/kele\t{"weight": 1.0}\n'
    '/a/[]\t/r/PartOf\t/c/en/keel\t/c/en/yawl\t{"weight": 1.0}\n'
)


@pytest.fixture
def file(tmp_path):
    def write(content, name="input.txt"):
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / name

    return write


@pytest.mark.parametrize("name", ["graph.csv", "graph.txt.gz"])
@pytest.mark.parametrize("content", [TRIPLES, DUMP, "\ufeffRelation\tSubject\tObject\r\n" + TRIPLES])
def test_triples(file, content, name):
    path = file(content, name)
    assert list(read_triples(path)) == [Triple("gannet", "IsA", "sea bird", 2.5), Triple("keel", "PartOf", "yawl", 1)]
    assert list(read_sentences(path)) == ["Gannet is a sea bird.", "Keel is part of yawl."]


def test_labelled_triples(file):
    rows = read_labelled_triples(file("IsA\tyawl\tboat\t1\nIsA\tyawl\tfruit\t0\n"))
    assert [(triple.object, label) for triple, label in rows] == [("boat", True), ("fruit", False)]


def test_omcs(file, caplog):
    path = file(
        "id\ttext\tlanguage_id\tscore\r\n"
        '1\t"Yawls have  two masts\ten\t1\r\n'
        "2\tun bateau flotte\tfr\t1\r\n"
        "3\tcut in\r\ntwo\ten\t1\r\n"
        "4\tkeels are heavy\ten\t1\r\n"
        "(4 rows)\r\n"
    )
    assert list(read_sentences(path)) == ['"Yawls have two masts', "keels are heavy"]
    assert "skipped 2 broken lines, the first at line 4" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffOars, mostly, are wood.\r\n\r\n\tSend a text\r\n",
        'My sentences\n\nID,Text,Language ID\n1,"Oars, mostly, are wood.",en\n2,Ahoj,cs\n3,Send a text,en\n',
        '"id"\t"text"\n"1"\t"Oars, mostly, are wood."\n"2"\t"Send a text"\n',
    ],
)
def test_sentences(file, content):
    assert list(read_sentences(file(content))) == ["Oars, mostly, are wood.", "Send a text"]


def test_explanations(file):
    junk = "".join(f'{{"id": {i}, "explanation": "Best word{"." * (i % 2)}"}}\n' for i in range(6))
    path = file(junk + '{"id": "a", "explanation": {"open-ended": " Keels steady boats. ", "selected": "keel"}}\n')
    assert read_explanations(path) == {"a": "Keels steady boats."}
    assert len(read_explanations(path, max_repeats=6)) == 7


@pytest.mark.parametrize(
    "content",
    [
        "sea bird\tIsA\ncauses\tUsedFor\n",
        "IsA,Sea Bird\r\nused for, causes\r\n",
        "\ufeffSUBJECT;Relation\n\nsea bird;/r/IsA\n;\ncauses;usedfor",
        'Pairs, to do\nExported today\n\nnote,relation,subject\n"a, b",is a,"sea bird"\n,UsedFor,causes\n',
        "My pairs,\nsea bird,IsA,\ncauses,UsedFor,\n",
        "IsA\tsea bird\tanimal\t1\nUsedFor\tcauses\tblame\t1\n",
    ],
)
def test_pairs(file, content):
    assert list(read_pairs(file(content))) == [("sea bird", "IsA"), ("causes", "UsedFor")]


def test_a_row_taken_for_a_title_is_reported(file, caplog):
    assert list(read_pairs(file("yawl\nkeel,IsA\n"))) == [("keel", "IsA")]
    assert "line 1: took 'yawl' for a title" in caplog.text


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        (read_triples, TRIPLES + "IsA\tyawl\n", "line 5: expected a relation"),
        (read_triples, "HasAn\tyawl\toar\t1\n", "line 1: 'HasAn' .* nearest is HasA"),
        (read_triples, "IsA\tyawl\tboat\t1,5\n", "line 1: the score must be a number"),
        (read_triples, "IsA\tyawl\tboat\tnan\n", "line 1: the score must be a finite"),
        (read_triples, DUMP + "/a/[]\t/r/IsA\t/c/en/a\t/c/en/b\t{}\n", "line 7: the last column"),
        (read_triples, DUMP + "/a/[]\t/r/IsA\n", "line 7: .* 5 tab-separated"),
        (read_triples, "", "has no true triples"),
        (read_labelled_triples, TRIPLES, "line 1: the label must be 1"),
        (read_sentences, b"fine\n" * 5000 + b"caf\xe9\n", "line 5001: this is not UTF-8"),
        (read_sentences, "boat\n".encode("utf-16-le"), "line 1: this is not UTF-8"),
        (read_sentences, "ok\n" + "x" * (MAX_LINE + 1), "line 2: the line is longer than the limit"),
        (read_sentences, "HasAn\tyawl\toar\t1\n", "line 1: this is a row of a table"),
        (read_sentences, "\n\n", "has no sentences"),
        (read_explanations, '{"id": 1, "explanation": "a"}\n{"id": 2}\n', "line 2: expected"),
        (read_explanations, '{"id": 1, "explanation": "a"}\n{"id": 1, "explanation": "b"}\n', "line 2: .* already"),
        (read_pairs, "yawl,UseFor\nkeel,IsA\n", "line 1: 'UseFor' .* nearest is UsedFor"),
        (read_pairs, "subject,relation\n\nkeel\n", "line 3: expected a subject and a relation"),
        (read_pairs, "IsA,salt, pepper\n", "line 1: .* Put quotes"),
        (read_pairs, "x" * 200_000 + ",IsA\n", "line 1: .* the limit is 200"),
        (read_pairs, "subject,relation\n", "has no rows"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str | bytes) else None,
)
def test_bad_input_names_file_and_row(file, reader, content, message):
    with pytest.raises(UserError, match=f"input.txt,? {message}"):
        list(reader(file(content)))


def test_missing_and_truncated_files(file, tmp_path):
    with pytest.raises(UserError, match="absent does not exist"):
        list(read_triples(tmp_path / "absent"))
    path = file(TRIPLES, "cut.gz")
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(UserError, match="cut.gz is a damaged gzip"):
        list(read_triples(path))


def test_real_files(public_data):
    labels = [label for _, label in read_labelled_triples(public_data / "conceptnet100k" / "test.txt")]
    assert (len(labels), sum(labels)) == (2400, 1200)
    assert len(list(read_sentences(public_data / "conceptnet100k" / "test.txt"))) == 1200
    edges = list(read_triples(public_data / "conceptnet5" / "assertions.csv"))
    assert 50 < len(edges) < 764
    assert not any({"/", "_"} & set(edge.subject + edge.object) for edge in edges)
    assert len(list(read_sentences(public_data / "omcs" / "omcs-sentences-free.txt"))) == 4
    assert len(list(read_sentences(public_data / "omcs" / "omcs-sentences-more.txt"))) == 3
    assert 8500 < len(read_explanations(public_data / "cos-e" / "cose_train_v1.11.jsonl")) < 8800


def test_the_quotation_marks_around_a_sentence_are_no_part_of_it(file):
    content = '"A bee is an insect"\r\n"So-called ""ice"" floats"\n"Up" is not "down"\n'
    assert list(read_sentences(file(content))) == ["A bee is an insect", 'So-called "ice" floats', '"Up" is not "down"']


def test_openbookqas_book(public_data):
    facts = list(read_sentences(public_data / "openbookqa" / "openbook.txt"))
    assert len(facts) == 1326 and not any(fact.startswith('"') for fact in facts)


@pytest.mark.parametrize(
    ("content", "message"),
    [("Owls fly.\nFish swim.\0\n", "line 2: this is not UTF-8"), ("IsA,owl,bird,1\n", "line 1: .*with tabs between")],
)
def test_what_is_no_sentence_is_refused(tmp_path, content, message):
    (path := tmp_path / "sentences").write_text(content)
    with pytest.raises(UserError, match=message):
        list(read_sentences(path))
