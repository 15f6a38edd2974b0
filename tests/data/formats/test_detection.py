"""Encodings, and the formats that are refused by name."""

import gzip
import io
import json
import zipfile

import pytest

import mcreason
from mcreason.common.errors import UserError


@pytest.fixture
def read(tmp_path):
    def read(content, **settings):
        (path := tmp_path / "questions").write_bytes(content if isinstance(content, bytes) else content.encode())
        return mcreason.read(path, {"data": settings} if settings else None)

    return read


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("cp1252", "café"),
        ("Windows-1251", "сова"),
        ("shift_jis", "表"),
        ("gbk", "问题"),
        ("utf-16-le", "é"),
        ("utf-32", "é"),
    ],
)
def test_an_encoding_is_named_and_never_guessed(read, encoding, word):
    row = {"question": "Where?", "choices": [word, "x"], "answer": "A"}
    for text in f"Question,A,B,Answer\nWhere?,{word},x,A\n", json.dumps([row], ensure_ascii=False, indent=1):
        for content in text.encode(encoding), gzip.compress(text.encode(encoding)):
            with pytest.raises(UserError, match=r"questions, line \d: this is not UTF-8 text.*data.encoding=cp1252"):
                read(content)
            assert read(content, encoding=encoding)[0].options == (word, "x")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be"])
def test_a_byte_order_mark_is_no_text(read, encoding):
    assert (
        read('\ufeff{"question": "Why?", "a": "x", "b": "y"}'.encode(encoding), encoding=encoding)[0].question == "Why?"
    )


def test_a_file_of_labels_has_the_same_encoding(read, tmp_path):
    (tmp_path / "questions-labels.txt").write_bytes("café\n".encode("cp1252"))
    assert read("Question,A,B\nWhere?,pit,café\n".encode("cp1252"), encoding="cp1252")[0].label == 1


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ("cp1252", "line 2: this is not cp1252 text"),
        ("ansi-ish", "no encoding"),
        ("hex", "no encoding"),
        ("utf-32", "not"),
    ],
)
def test_a_wrong_encoding(read, encoding, message):
    with pytest.raises(UserError, match=message):
        read(b"Question,A,B\nWhere?,\x81,y\n", encoding=encoding)


def package():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("imsmanifest.xml", "<manifest/>")
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("::Birds::Which is a bird? {\n=Owl\n~Oak\n~Otter\n}\n", "GIFT"),
        ("\ufeff// question: 1\r\n$CATEGORY: birds\r\n\r\nWhich, if any, is a bird? {~Oak =Owl}\r\n", "GIFT"),
        ("Ice floats.{T}\n".encode("utf-16"), "GIFT"),
        ('"Café" is French. {TRUE}\n'.encode("cp1252"), "GIFT"),
        ("Which, if any, is a bird?\r\nA) Oak\r\nB) Owl\r\nAnswer: B\r\n", "Aiken"),
        ('<?xml version="1.0"?>\n<quiz>\n<question type="multichoice">', "Moodle XML"),
        ('<?xml version="1.0"?>\n<questestinterop>', "QTI"),
        ('<qti-assessment-item identifier="birds">', "QTI"),
        (package(), "QTI"),
        ("MC\tWhich is a bird?\tOak\tincorrect\tOwl\tcorrect\n", "Blackboard"),
        ("<!DOCTYPE html>\n<table>", "HTML"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_a_format_that_is_not_supported_is_named(read, content, name):
    with pytest.raises(UserError, match=f"{name}.*, which is not supported") as caught:
        read(content)
    assert "data.columns" not in str(caught.value)


def test_a_table_may_quote_such_a_format(read):
    assert len(read('question,A,B\n"What is this?\n::Birds:: {=Owl ~Oak}\nANSWER: B\n",GIFT,Aiken\n')) == 1
    with pytest.raises(UserError, match="data.columns.question"):
        read("Aufgabe,eins,zwei\nWhat is \\mathbb{F}?,x,y\n")
