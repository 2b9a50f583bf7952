"""The public surface changes only on purpose."""

import inspect
from pathlib import Path

import surface

PINNED = set(Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines())


def test_nothing_public_was_removed_or_changed_by_accident():
    assert sorted(PINNED.difference(surface.lines())) == [], (
        "restore these, or note the break in CHANGELOG.md"
    )


def test_nothing_became_public_by_accident():
    assert sorted(set(surface.lines()) - PINNED) == [], "make these private, or add them to surface.txt"


def test_every_public_function_and_class_has_a_docstring():
    defined = [(n, v) for n, v in surface.public_objects() if inspect.isfunction(v) or inspect.isclass(v)]
    assert [name for name, value in defined if not value.__doc__] == []
