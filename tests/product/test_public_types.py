"""Programs can annotate everything that the SDK takes or hands out, with public names alone."""

import ast
import importlib
import inspect
import sys
import textwrap
from typing import TypeVar

import surface

MODULES = [importlib.import_module(name) for name in surface.MODULES if name.startswith("llmperf_sdk")]
PUBLIC = {name: getattr(module, name) for module in MODULES for name in getattr(module, "__all__", ())}
# Ranges of int and a study's plan are spelt in annotations, and no caller meets them.
UNSEEN = {"Int64", "UInt32", "Study"}
# The SDK builds these itself. Of Records, only the sequence is public.
HANDED_OUT = {"Job": ["__init__"], "Reply": ("__init__",), "Records": ("__init__", "columns", "move_to")}


def annotations(node):
    """Those of a function, or of a class's public fields and methods."""
    if isinstance(node, ast.ClassDef):
        for member in node.body:
            name = member.target.id if isinstance(member, ast.AnnAssign) else getattr(member, "name", "_")
            is_public = not name.startswith("_") or name in ("__init__", "__getitem__", "__iter__")
            if is_public and name not in HANDED_OUT.get(node.name, ()):
                yield from annotations(member)
    elif isinstance(node, ast.AnnAssign):
        yield node.annotation
    else:
        yield from (part.annotation for part in ast.walk(node.args) if isinstance(part, ast.arg))
        yield node.returns


def names_in(annotation):
    if isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
        yield annotation.value
    elif isinstance(annotation, ast.Name):
        yield annotation.id
    elif isinstance(annotation, ast.Subscript) and ast.unparse(annotation.value) == "Annotated":
        yield from names_in(annotation.slice.elts[0])
    elif annotation is not None:
        for part in ast.iter_child_nodes(annotation):
            yield from names_in(part)


def is_from_elsewhere(name, value):
    """A class or a special form of another library, as opposed to our own class or alias."""
    home = getattr(value, "__module__", "llmperf_")
    is_imported = not home.startswith("llmperf_") and getattr(sys.modules[home], name, None) is value
    return is_imported or inspect.ismodule(value) or isinstance(value, TypeVar)


def types_of(value):
    for owner in value.__mro__ if inspect.isclass(value) else [inspect.unwrap(value)]:
        if owner.__module__.startswith("llmperf_sdk"):
            scope = vars(sys.modules[owner.__module__])
            node = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]
            for name in {name for annotation in annotations(node) for name in names_in(annotation)}:
                if name in scope and not is_from_elsewhere(name, scope[name]):
                    yield name, scope[name]


def test_every_type_in_a_public_signature_or_field_is_public():
    met = [
        (name, kind, user)
        for user, value in PUBLIC.items()
        if inspect.isfunction(value) or inspect.isclass(value)
        for name, kind in types_of(value)
    ]
    assert {"Load", "Records", "Prices", "Status", "Summary"} <= {name for name, _, _ in met}
    hidden = {
        f"{name}, in {user}" for name, kind, user in met if name not in UNSEEN and PUBLIC.get(name) != kind
    }
    assert sorted(hidden) == [], "export these from llmperf_sdk.types"
