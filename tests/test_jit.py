import pytest

from bayesgate import jit


def compute_checksum(monkeypatch, import_root, import_statement, edited_file=None):
    sources = {
        "core/caller.py": import_statement,
        "core/callee.py": "from bayesgate.constants import LIMIT",
        "constants/__init__.py": "LIMIT = 1",
        "unrelated.py": "",
    }
    for name, source in sources.items():
        path = import_root / "bayesgate" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source + ("\n# edited" if name == edited_file else ""))
    monkeypatch.setattr(jit, "_IMPORT_ROOT", import_root)
    return jit._compute_checksum(import_root / "bayesgate/core/caller.py")


@pytest.mark.parametrize(
    "import_statement",
    [
        "from bayesgate.core.callee import add",
        "from bayesgate.core import (\n    callee as renamed,\n)",
        "import bayesgate.core.callee as renamed",
        "lazy from bayesgate.core import callee",
        "lazy import bayesgate.core.callee",
        "from . import callee",
        "from ..core.callee import add",
        "try:\n    from .callee import add\nexcept ImportError:\n    pass",
    ],
)
@pytest.mark.parametrize(
    ("edited_file", "expected_change"),
    [
        ("core/caller.py", True),
        ("core/callee.py", True),
        ("constants/__init__.py", True),
        ("unrelated.py", False),
    ],
)
def test_cache_key_depends_on_exactly_the_transitive_imports(
    tmp_path, monkeypatch, import_statement, edited_file, expected_change
):
    checksum_before = compute_checksum(monkeypatch, tmp_path / "before", import_statement)
    checksum_after = compute_checksum(
        monkeypatch, tmp_path / "after", import_statement, edited_file
    )
    assert (checksum_before != checksum_after) == expected_change
