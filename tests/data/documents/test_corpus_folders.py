import os
import shutil

import pytest

from books import column, texts, write_pdf
from mcreason.common.errors import UserError
from mcreason.common.files import file_digest
from mcreason.data.documents import corpus, folders
from mcreason.data.documents.corpus import Sentence, corpus_digest, corpus_path, read_corpus
from mcreason.modeling.evidence.retrieval.corpus import index_corpus


@pytest.fixture
def shelf(tmp_path):
    shelf = tmp_path / "shelf"
    (shelf / "birds").mkdir(parents=True)
    write_pdf(shelf / "birds/Owls.PDF", ["", column(["Owls sleep."])])
    (shelf / "cork.md").write_text("Cork *floats*.")
    return shelf


def test_a_folder_gives_its_documents_and_tells_of_the_rest(shelf, caplog):
    for name in ".hidden.txt", "~$owls.docx", "owl.png", "birds/old.doc":
        (shelf / name).write_text("Not evidence.")
    (shelf / "questions.csv").write_text("question,a,b,answer\nWho sleeps?,owls,corks,A\n")
    (shelf / "empty.txt").touch()
    (shelf.parent / "beside.txt").write_text("Not evidence.")
    for name, target in ("birds/loop", shelf), ("up", shelf.parent), ("gone.txt", "nowhere"), ("self.txt", "self.txt"):
        (shelf / name).symlink_to(target)
    os.mkfifo(shelf / "pipe.txt")
    index_corpus(str(shelf))
    warnings = caplog.messages
    assert list(read_corpus(shelf)) == [
        Sentence("Owls sleep.", "birds/Owls.PDF", 2),
        Sentence("Cork floats.", "cork.md", None),
    ]
    assert [message.partition("left out ")[2].partition(". The")[0] for message in warnings] == [
        "birds/old.doc, gone.txt, owl.png, pipe.txt, self.txt",
        "questions.csv, with no column named `text`.",
        "empty.txt, with no text.",
    ]
    (shelf / "new.epub").touch()
    index_corpus(str(shelf))  # which the cache has
    assert "new.epub" in caplog.messages[-1]


def test_a_digest_goes_by_content_and_names_within_the_corpus(shelf, tmp_path):
    assert corpus_digest(shelf / "cork.md") == file_digest(shelf / "cork.md")
    digests = [corpus_digest(shelf)]
    moved = shutil.copytree(shelf, tmp_path / "moved")
    (moved / "owl.png").touch()
    assert corpus_digest(moved) == digests[0]
    (moved / "cork.md").write_text("Cork sinks.")
    digests.append(corpus_digest(moved))
    (moved / "cork.md").rename(moved / "wood.md")
    assert len({*digests, corpus_digest(moved)}) == 3


def test_a_folder_with_no_documents_or_a_bad_one_is_refused(shelf, tmp_path):
    (shelf / "birds/cut.pdf").write_bytes(b"%PDF-1.4\n")
    with pytest.raises(UserError, match="cut.pdf is a damaged PDF"):
        texts(shelf)
    (tmp_path / "pictures").mkdir()
    (tmp_path / "pictures/owl.png").touch()
    with pytest.raises(UserError, match="pictures has no documents, only owl.png"):
        corpus_digest(tmp_path / "pictures")


@pytest.mark.parametrize(
    ("module", "limit", "value", "message"),
    [
        (folders, "MAX_FILES", 2, "more files than the limit of 2"),
        (folders, "MAX_DEPTH", 0, "nested over 0 deep"),
        (folders, "MAX_FILE_BYTES", 100, "Owls.PDF has .* bytes, and the limit for one file is 100"),
        (folders, "MAX_BYTES", 100, "bytes, and the limit is 100"),
        (corpus, "MAX_SENTENCES", 1, "more sentences than the limit of 1"),
    ],
)
def test_limits(shelf, monkeypatch, module, limit, value, message):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(UserError, match=message):
        texts(shelf)


def test_a_named_corpus_has_no_path_in_its_sentences():
    assert {sentence.file for sentence in read_corpus(corpus_path("everyday:triples"))} == {"triples.txt"}
