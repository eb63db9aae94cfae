import ast
import re
import subprocess
import sys
from pathlib import Path

import fabric

ROOT = Path(__file__).parent.parent
SOURCES = sorted((ROOT / "src").rglob("*.py"))


def test_no_file_or_function_has_grown_past_one_job():
    too_long = [path.name for path in SOURCES if len(path.read_text().splitlines()) > 600]
    too_long += [
        node.name
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.end_lineno - node.lineno > 70
    ]
    assert SOURCES and too_long == []


def test_importing_fabric_leaves_the_heavy_libraries_for_later():
    loaded = subprocess.check_output(
        [sys.executable, "-c", "import fabric, sys; print(*sys.modules)"], text=True
    )
    heavy = {"cryptography", "grpc_tools", "protovalidate", "pydantic", "rich", "typer", "yaml"}
    assert "fabric" in loaded.split() and heavy.isdisjoint(loaded.split())


def test_every_public_name_is_in_the_api_page():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in fabric.__all__ if not re.search(rf"`(fabric\.)?{name}\b", page)] == []


def test_every_link_between_the_docs_leads_to_a_file():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [
        page.parent / link
        for page in pages
        for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    ]
    assert links and [link for link in links if not link.exists()] == []
