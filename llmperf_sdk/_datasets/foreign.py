"""Recognizes files and lines that hold no rows, so that they are refused by name and never sent."""

import re

from llmperf_sdk._core.errors import ConfigError

_SAVE = "save the rows as JSON Lines, CSV or plain text"
_UNPACK = "unpack it first"
_BINARY = {
    rb"ARROW1\0|\xff\xff\xff\xff": "an Arrow file; save it as Parquet or JSON Lines",
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Office file (xls, doc); save it as .xlsx or CSV",
    rb"\x1f\x8b": f"compressed with gzip twice; {_UNPACK}",
    rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY": f"compressed with zstd, xz or bzip2; {_UNPACK}, or use gzip",
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ][0 ]": f"a tar, 7z or rar archive; {_UNPACK}",
    rb"%PDF-\d": f"a PDF document; {_SAVE}",
    rb"SQLite format 3\0": f"an SQLite database; {_SAVE}",
    rb"\x89PNG|\xff\xd8\xff": f"an image; {_SAVE}",
}
_ARCHIVE_MEMBERS = {
    "word/document.xml": f"a Word document (docx); {_SAVE}",
    "ppt/presentation.xml": f"a PowerPoint file (pptx); {_SAVE}",
    "content.xml": "an OpenDocument file (ods, odt); save it as .xlsx or CSV",
    "xl/workbook.bin": "a binary workbook (xlsb); save it as .xlsx or CSV",
}
_TAG = r"</?[A-Za-z][\w:.-]*(\s[^<>\n]*)?/?>"
_HTML_OPENERS = "(html|table|thead|tbody|tr)"
_FENCE = r"(`{3,}|~{3,}) ?[\w+#-]*"
_KEY = r"[a-z_][\w-]*:"
# Each pattern is matched at the start of a file, and needs more than a prompt on that subject would have.
_STARTS = {
    r"version https://\S+/spec/v1\n": "a Git LFS pointer, not the data; fetch that with `git lfs pull`",
    r"(/annex/objects|\S*\.git/annex/objects)/\S+\s*$": "a git-annex pointer; fetch it with `git annex get`",
    r"\{\\rtf\d": f"an RTF document; {_SAVE}",
    rf"(?i:<!doctype [^>]*>|<\?xml [^>]*>|<{_HTML_OPENERS}\b[^>]*>)\s*<|{_TAG}{_TAG}.*</\w+>\s*$": (
        f"HTML or XML; {_SAVE}"
    ),
    r"\\documentclass\b.*\n|\\begin\{(tabular|table)\}.*\n": f"LaTeX; {_SAVE}",
    rf"(#.*\n\s*)*+(%YAML|---\n|{_KEY}\n *(- |{_KEY}\s)|- {_KEY} .*\n(  |- ){_KEY}|(- )?prompt: )": (
        f"YAML; {_SAVE}"
    ),
    r"(#.*\n\s*)*+(\[\[?[\w.-]+\]\]?\n+[\w-]+ ?=|[\w-]+ = \[\n)": f"TOML, INI or code; {_SAVE}",
    rf"{_FENCE}\n": "inside a Markdown code fence; remove the lines of the fence",
    r'((#|//|/\*).*\n\s*)++(\[\s*)?\{\s*"[^"\n]+"\s*:': "JSON under a comment; remove the comment",
    r"\[\s*'(?s:.*)',?\s*\]\s*$": "a Python list; write it as JSON, with double quotes",
}
_SUFFIXES = {
    suffix: kind
    for kind, suffixes in {
        "YAML": ".yaml .yml",
        "TOML or INI": ".toml .ini",
        "HTML or XML": ".html .htm .xhtml .xml",
        "LaTeX": ".tex",
        "a document": ".rtf .pdf .doc .docx",
        "a workbook": ".xlsx .xlsm .xls .ods",
        "Parquet or Arrow": ".parquet .arrow",
        "source code": ".py .js .sql",
    }.items()
    for suffix in suffixes.split()
}
_LINES = {
    "a Markdown code fence": _FENCE,
    "the rule of a Markdown or text table": r"(?=.*?[-=\u2500-\u257f]{3}|\|.*-)[-=+|: \t\u2500-\u257f]+",
    "an HTML or XML tag": rf"({_TAG}\s*)+",
    "a bracket of JSON or code": r"[\[\]{}]+[,;]?",
    "a table's footer": r"\(\d+ rows?( affected)?\)|\[\d+ rows x \d+ columns\]",
}
_LINE = re.compile("|".join(f"(?P<kind{n}>{pattern})" for n, pattern in enumerate(_LINES.values())))
_MARKDOWN_LINE = re.compile(r"(#{1,6}|[-*+>]|\d+\.) |\|.*\|$")
_LONGEST_MARKUP = 4096


def binary_kind(start: bytes) -> str | None:
    """Return what a file is and what to do about it, if its first bytes are of a format that is not read."""
    return next((kind for pattern, kind in _BINARY.items() if re.match(pattern, start, re.DOTALL)), None)


def archive_kind(members: list[str]) -> str:
    """Return what a zip file that is no workbook is, and what to do about it."""
    return next((k for name, k in _ARCHIVE_MEMBERS.items() if name in members), f"a zip archive; {_UNPACK}")


def text_kind(start: str) -> str | None:
    """Return what a file is and what to do about it, if its text begins as markup or a pointer does."""
    return next((kind for pattern, kind in _STARTS.items() if re.match(pattern, start.lstrip())), None)


def named_kind(suffix: str) -> str | None:
    """Return why a file with this suffix is not read as one prompt a line, or None if it may be."""
    if suffix not in _SUFFIXES:
        return None
    return f"named as {_SUFFIXES[suffix]}, and holds no rows that can be read; {_SAVE}"


def check_line(where: str, text: str, *, markdown: bool = False) -> None:
    """Raise ConfigError if a line is markup and nothing else. ``markdown`` adds headings and lists."""
    if len(text) < _LONGEST_MARKUP and (found := _LINE.fullmatch(text)):
        kind = next(kind for n, kind in enumerate(_LINES) if found[f"kind{n}"])
    elif markdown and _MARKDOWN_LINE.match(text):
        kind = "a Markdown heading, list, quote or table"
    else:
        return
    raise ConfigError(
        f"{where}: {text!r:.60} is {kind}. Remove the markup, or use JSON Lines if it is part of a prompt"
    )
