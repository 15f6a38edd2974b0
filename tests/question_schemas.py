"""Ways to save questions: `SCHEMAS` makes a row of one, and `FORMATS` a file's content of rows."""

import csv
import gzip
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from mcreason.data.config import FileConfig
from mcreason.data.sources import Source

LETTERS = "ABCDE"


def letter(q):
    return LETTERS[q.label]


def gold(q):
    return q.options[q.label]


def keyed(q, form="{}", keys=LETTERS):
    return {form.format(key): option for key, option in zip(keys, q.options, strict=False)}


def pairs(q, keys=LETTERS):
    return [{"label": key, "text": option} for key, option in keyed(q, keys=keys).items()]


def prefixed(q, form, keys=LETTERS):
    return [key + option for key, option in keyed(q, form, keys).items()]


def usual(q, **rest):
    return {"id": q.id, "passage": q.context, "question": q.question, **rest}


SCHEMAS = {
    "letter columns": lambda q: usual(q, **keyed(q), Answer=letter(q)),
    "numbered columns": lambda q: usual(q, **keyed(q, "Option {}", "12345"), **{"Correct answer (1-5)": q.label + 1}),
    "columns from 0": lambda q: usual(q, **keyed(q, "choice_{}", "01234"), gold=q.label),
    "answer columns": lambda q: usual(q, **keyed(q, "Answer {}"), correct=gold(q)),
    "a column's name": lambda q: usual(q, **keyed(q, "option{}", "12345"), answer=f"Option {q.label + 1}"),
    "list and text": lambda q: usual(q, choices=list(q.options), answer=gold(q)),
    "list and (b)": lambda q: usual(q, candidates=list(q.options), target=f"({letter(q).lower()})"),
    "list and B. text": lambda q: usual(q, choices=list(q.options), answer=f"{letter(q)}. {gold(q)}"),
    "mapping, two labels": lambda q: usual(q, options=keyed(q), answer=gold(q), answer_idx=letter(q)),
    "mapping reversed": lambda q: usual(q, options=dict(reversed(keyed(q).items())), answer=q.label),
    "pairs": lambda q: usual(q, choices=pairs(q), answerKey=letter(q)),
    "marked": lambda q: usual(q, answers=[{"text": o, "correct": i == q.label} for i, o in enumerate(q.options)]),
    "ARC": lambda q: usual(q) | {"question": {"stem": q.question, "choices": pairs(q)}, "answerKey": letter(q)},
    "ARC on the Hub": lambda q: usual(
        q,
        choices={
            "text": list(q.options),
            "label": list((keys := "12345" if "1" in q.id else LETTERS)[: len(q.options)]),
        },
        answerKey=keys[q.label],
    ),
    "AQuA": lambda q: usual(q, options=prefixed(q, "{})"), rationale="So it is.", correct=letter(q)),
    "AGIEval": lambda q: usual(q, options=prefixed(q, "({})"), label=letter(q), answer=None, other={"source": "x"}),
    "numbered prefixes": lambda q: usual(q, choices=prefixed(q, "{}. ", "12345"), answer=q.label + 1),
    "prefixes out of order": lambda q: usual(q, choices=prefixed(q, "{}) ")[::-1], answer=letter(q)),
    "prefixed columns": lambda q: usual(q, **dict(zip(LETTERS, prefixed(q, "{}. "), strict=False)), key=letter(q)),
    "a line each": lambda q: usual(q, options="\n".join(prefixed(q, "{}. ")), answer=letter(q)),
    "bars": lambda q: usual(q, options=" | ".join(q.options), answer=letter(q)),
    "NumPy's list": lambda q: usual(q, choices=str(np.array(q.options)), answer=float(q.label)),
    "pandas' mapping": lambda q: usual(
        q,
        choices=str({"text": np.array(q.options, dtype=object), "label": np.array(list(keyed(q)))}),
        answerKey=letter(q),
    ),
}


def header_of(rows):
    widest = list(max(rows, key=len))
    return widest, [[row.get(name) for name in widest] for row in rows]


def table(rows, delimiter=",", title=(), **options):
    header, cells = header_of(rows)
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows([*title, header, *cells])
    return text.getvalue()


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def workbook(rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    header, cells = header_of(rows)
    for row in [["Spring exam"], [], header, *cells]:
        book.active.append([None, *(str(cell) if isinstance(cell, list | dict) else cell for cell in row)])
    book.save(file)
    return file.getvalue()


def as_parquet(rows):
    file = io.BytesIO()
    header, cells = header_of(rows)
    parquet.write_table(pa.table(dict(zip(header, zip(*cells, strict=True), strict=True))), file, row_group_size=10)
    return file.getvalue()


def frame(rows):
    return pd.DataFrame(rows, columns=header_of(rows)[0])


FORMATS = {
    "JSON Lines": lines,
    "JSON Lines from Notepad": lambda rows: "\ufeff" + lines(rows).replace("\n", "\r\n\r\n"),
    "JSON": lambda rows: json.dumps(rows, indent=2),
    "JSON in capitals": lambda rows: json.dumps([{key.upper(): value for key, value in r.items()} for r in rows]),
    "JSON in a wrapper": lambda rows: json.dumps({"version": 1, "data": rows}),
    "JSON from pandas": lambda rows: frame(rows).to_json(),
    "JSON split by pandas": lambda rows: frame(rows).to_json(orient="split"),
    "JSON by id": lambda rows: json.dumps({row["id"]: {k: v for k, v in row.items() if k != "id"} for row in rows}),
    "gzip": lambda rows: gzip.compress(lines(rows).encode()),
    "CSV": table,
    "CSV gzipped": lambda rows: gzip.compress(table(rows).encode()),
    "CSV from Excel": lambda rows: "\ufeff" + table(rows, ";", [["Spring exam", ""], ["", ""]]) + ";;;\r\n",
    "CSV with a title": lambda rows: '"Owls" and other birds, 2024\n\n' + table(rows, quoting=csv.QUOTE_ALL),
    "CSV from pandas": lambda rows: frame(rows).to_csv(),
    "TSV": lambda rows: table(rows, "\t", lineterminator="\n"),
    "Unicode Text": lambda rows: table(rows, "\t").encode("utf-16"),
    "Excel": workbook,
    "Parquet": as_parquet,
}


def read_questions(path, config=None, mend=True):
    return iter(Source(str(path), mend=mend, config=config or FileConfig()))
