"""Adapters reach a loader only through its public methods and its `Feed`."""

import ast
from pathlib import Path

import pytest

import tokenloom as tl
from tokenloom import frameworks
from tokenloom.loading.loader import feed_of


def private_uses(source):
    return [
        ast.unparse(node)
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.endswith("__")
        and ast.unparse(node.value) not in ("self", "super()")
    ]


def test_no_adapter_uses_a_private_member_of_another_object():
    assert private_uses("self._own, self.loader._stream") == ["self.loader._stream"]
    files = list(Path(frameworks.__file__).parent.rglob("*.py"))
    assert len(files) > 4
    assert [(path.name, use) for path in files for use in private_uses(path.read_text())] == []


@pytest.mark.parametrize(
    "options", [{}, {"packing": "bucketed"}, {"objective": tl.Holes(hole_id=8, end_hole_id=9)}]
)
def test_the_layout_describes_every_array(tmp_path, options):
    data = tl.write([{"ids": [1, 2], "weights": [1, 1], "features": [5, 6, 7]}], tmp_path / "d")
    loader = tl.Loader(data, seq_len=16, global_batch_size=2, **options)
    layout, batch = feed_of(loader).layout, loader.batch(0)
    assert {key: array.dtype for key, array in layout.items()} == {
        key: rows.dtype.name for key, rows in batch.items()
    }
    assert layout.pop("features") == ("float32", 3, "document")
    width = None if "packing" in options else 16
    assert {(array.width, array.per) for array in layout.values()} == {(width, "token")}
