import pytest

from books import read
from mcreason.common.errors import UserError
from mcreason.data.documents import markup

PAGE = """<!DOCTYPE html>
<html><head><title>Site</title><style>p { color: red }</style><script>let a = "<p>Script.</p>"</script></head>
<body><header>Our site</header><nav><ul><li>Home<li>About</ul></nav><div role=navigation><div>Menu</div>Next</div>
<main><header><h1>Owls<a class="headerlink" href="#">¶</a></h1></header>
<p>Owls <b>sl</b>eep in <a href="http://x.example">hollow
   trees</a>.<sup><a href="#n">[1]</a></sup> Mice &amp; voles
   fear&nbsp;them.<!-- <p>A comment.</p> --><![if x]>
<p hidden>Hidden.<p style="display: none">Hidden too.
<p>They hunt at night<br>They fly in silence<img alt="An owl" src="o.png">
<ul><li>Barn owl<li>Tawny owl</ul>
<table><tr><th>Owl<th>Wingspan<tr><td>Barn owl<td><p>90 cm</p></table>
<pre><code>print("Code.")</code></pre>
<pre>An owl can turn its head most of the way
round without harm.</pre>
<p>猫头鹰在树上
睡觉。鱼在海里游泳。</main><footer>All rights reserved.</footer>
The end &c"""


@pytest.mark.parametrize("name", ["owls.html", "owls.txt"])
def test_a_page_gives_what_its_reader_reads(tmp_path, monkeypatch, name):
    expected = [
        "Owls.",
        "Owls sleep in hollow trees.",
        "Mice & voles fear them.",
        "They hunt at night.",
        "They fly in silence.",
        "Barn owl.",
        "Tawny owl.",
        "Owl; Wingspan.",
        "Barn owl; 90 cm.",
        "An owl can turn its head most of the way round without harm.",
        "猫头鹰在树上睡觉。",
        "鱼在海里游泳。",
        "The end &c.",
    ]
    assert read(tmp_path, name, PAGE) == expected
    monkeypatch.setattr(markup, "CHUNK_BYTES", 7)
    assert read(tmp_path, name, PAGE) == expected


@pytest.mark.parametrize(
    ("declared", "encoding", "text"),
    [
        ("<meta charset=iso-8859-1>", "cp1252", "The café’s owl."),
        ('<meta http-equiv="Content-Type" content="text/html; charset=windows-1251">', "cp1251", "Совы спят."),
        ("", "utf-16", "猫头鹰在树上睡觉。"),
    ],
)
def test_a_page_is_read_in_the_encoding_that_it_names(tmp_path, declared, encoding, text):
    assert read(tmp_path, "a.html", f"{declared}<p>{text}".encode(encoding)) == [text]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.html", "<p>Café.".encode("cp1252"), "a.html is not UTF-8 text"),
        ("a.html", "<p>Owls.".encode("utf-16-le"), "a.html is not text"),
        ("a.html", b"<meta charset=base64>", "a.html names the unknown encoding base64"),
        ("a.html", b"<script>draw()</script><div id=app></div>", "a.html has no sentences"),
        ("a.html", b"<!--" + b"x" * 200_000, "a.html has a tag, comment or script of over 100,000 characters"),
        ("a.html", b"<a " * 20_000, "a.html is damaged: the tag that starts .* never ends"),
        ("a.md", b">" * 200 + b" Deep.", "a.md has lists or quotations that are nested over 50 deep"),
    ],
    ids=range(7),
)
def test_a_bad_page_is_refused(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(markup, "MAX_TAG_CHARACTERS", 100_000)
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, content)


def test_deep_nesting_and_endless_text_are_read(tmp_path):
    found = read(tmp_path, "a.html", "<div>" * 5000 + "word " * 1000)
    assert " ".join(found).replace(".", "").split() == ["word"] * 1000 and max(map(len, found)) <= 400


NOTES = """# Owls

Owls *sleep* in [hollow
trees](http://x.example "Title").[^1] ![A picture](owl.png) They use `echo` never.

```python
print("Code.")

print("More code.")
```

- Barn owls live
  in barns
- Tawny owls hoot

cork floats on water
ice melts in the sun

> Mice fear them.

| Owl | Wingspan |
|---|---|
| Barn owl | 90 cm |

[^1]: Some sleep in barns.

"""


def test_markdown_gives_its_text_without_its_syntax_however_little_of_it_is_in_memory(tmp_path, monkeypatch):
    expected = [
        "Owls.",
        "Owls sleep in hollow trees.",
        "They use echo never.",
        "Barn owls live in barns.",
        "Tawny owls hoot.",
        "cork floats on water.",
        "ice melts in the sun.",
        "Mice fear them.",
        "Owl; Wingspan.",
        "Barn owl; 90 cm.",
        "Some sleep in barns.",
    ]
    assert read(tmp_path, "owls.md", f"---\ntitle: Notes\n---\n{NOTES}") == expected
    monkeypatch.setattr(markup, "WINDOW_LINES", 1)
    assert read(tmp_path, "owls.md", NOTES * 30) == expected * 30
