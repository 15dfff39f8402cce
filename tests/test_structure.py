import ast
from pathlib import Path

import probflux

ORDER = """
    errors arrays devices model simulation grid networks fitting estimation results methods
    __init__ cli __main__
""".split()


def test_imports_point_one_way():
    root = Path(probflux.__file__).parent
    for path in root.rglob("*.py"):
        place = ORDER.index(path.relative_to(root).parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("probflux."):
                assert ORDER.index(node.module.split(".")[1]) <= place, f"{path} imports {node.module}"
