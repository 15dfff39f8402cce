import ast
from graphlib import TopologicalSorter
from pathlib import Path

import probflux

ORDER = """
    errors deadline arrays devices model simulation grid networks fitting estimation results methods
    __init__ cli __main__
""".split()
ROOT = Path(probflux.__file__).parent


def imports():
    """Each file of the package, with those that it imports."""
    for path in ROOT.rglob("*.py"):
        names = []
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names += [prefix + alias.name for alias in node.names]
        files = {file_of(name.split(".")[1:]) for name in names if name.split(".")[0] == "probflux"}
        yield path.relative_to(ROOT), files


def file_of(parts):
    options = Path(*parts, "__init__.py"), Path("/".join(parts) + ".py")
    return next((path for path in options if (ROOT / path).is_file()), None) or file_of(parts[:-1])


def test_imports_point_one_way():
    def place(path):
        return ORDER.index(path.parts[0].removesuffix(".py"))

    for path, others in imports():
        assert all(place(other) <= place(path) for other in others), path


def test_no_files_import_each_other():
    graph = dict(imports())
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


def test_only_one_file_imports_at_run_time():
    found = [path.name for path in ROOT.rglob("*.py") if 'import_module("probflux' in path.read_text("utf-8")]
    assert found == ["sde.py"]
