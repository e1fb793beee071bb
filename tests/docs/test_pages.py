"""What the pages name exists in the product, and the reference names all that the product has."""

import ast
import inspect
import itertools
import json
import re
import shlex

import pytest
import typer

from jobledger import Client, Settings
from jobledger.cli.main import app
from jobledger.cli.wrapper.main import _parser as exec_parser
from jobledger.jobs.options import Options
from tests.docs.pages import MANUAL, PAGES, anchors_of, code_of, links_of, prose_of, text_of
from tests.inprocess import ROOT

COMMANDS = typer.main.get_command(app).commands
PATHS = json.loads(text_of("openapi/openapi.json"))["paths"]


def test_every_link_leads_to_a_file_and_a_heading():
    links = [(page, *link) for page in PAGES for link in links_of(page)]

    assert [it for it in links if not it[1].exists()] == []
    anchors = {file: anchors_of(file) for file in {file for _, file, anchor in links if anchor}}
    assert [it for it in links if it[2] and anchors[it[1]].count(it[2]) != 1] == []


def test_the_index_lists_every_page():
    listed = {file for file, _ in links_of("docs/README.md")}

    assert [page for page in MANUAL if ROOT / page not in listed] == ["docs/README.md"]


def test_pages_that_the_source_names_exist():
    files = (it for top in ("service", "adapters", "tests") for it in (ROOT / top).rglob("*.py"))
    named = {page for it in files for page in re.findall(r"docs/[\w/-]+\.md", it.read_text())}

    assert named - set(PAGES) == set()


def command_lines(page):
    """The arguments of each `jobledger` command, in a block or in a sentence."""
    scripts = "".join(it for kind in ("sh", "console", "crontab") for it in code_of(page, kind))
    lines = re.findall(r"(?:^|\$ |[)*\d] |-- )jobledger +([a-z].*)", scripts, re.MULTILINE)
    lines += re.findall(r"`jobledger ([a-z][^`]*)`", prose_of(page))
    return [shlex.split(line, comments=True) for line in lines]


def flags_of(command):
    if command == "exec":
        return re.findall(r"--[\w-]+", exec_parser().format_help())
    return [flag for it in COMMANDS[command].params for flag in (*it.opts, *it.secondary_opts)]


def test_every_command_line_has_a_real_command_and_real_flags():
    lines = [(page, *words) for page in PAGES for words in command_lines(page)]
    assert len(lines) > 100

    assert [it for it in lines if it[1] not in COMMANDS] == []
    unknown = [
        (page, command, flag)
        for page, command, *words in lines
        for word in itertools.takewhile("--".__ne__, words)
        for flag in re.findall(r"^\[?(--[\w-]+)", word)
        if flag not in flags_of(command)
    ]
    assert unknown == []


def routes_of(page):
    """The paths under /v1 that a page names, where `…` is a run's and `{a,b}` stands for both."""
    text = text_of(page)
    if page == "docs/reference/api.md":
        text = text.replace("…/", "/v1/runs/{id}/")
    for path in re.findall(r"/v1/[\w/{},-]*[\w}]", text):
        parts = [it.strip("{}").split(",") if "," in it else [it] for it in path.split("/")]
        yield from map("/".join, itertools.product(*parts))


def test_every_route_that_a_page_names_exists():
    known = re.compile("|".join(re.sub(r"{\w+}", "[^/]+", path) for path in PATHS))

    assert [(page, it) for page in PAGES for it in routes_of(page) if not known.fullmatch(it)] == []


def test_the_reference_has_every_route():
    named = set(routes_of("docs/reference/api.md"))

    assert {path for path in PATHS if path.startswith("/v1")} - named == set()


# The page gives these once, as "the same for `job`, `schedule` and `automation`".
_LIKE_A_QUEUES = re.compile("(pause|resume)_(job|schedule|automation)")


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("commands", COMMANDS),
        ("settings", Settings.model_fields),
        ("jobs", Options.model_fields),
        ("client", [it for it in dir(Client) if it[0] != "_" and not _LIKE_A_QUEUES.match(it)]),
    ],
)
def test_the_reference_has_every_name(page, names):
    text = text_of(f"docs/reference/{page}.md")

    assert [it for it in names if not re.search(rf"[`.]{it}[`(]", text)] == []


def examples(language):
    found = [(page, code) for page in PAGES for code in code_of(page, language)]
    return pytest.mark.parametrize("code", [it for _, it in found], ids=[it for it, _ in found])


@examples("toml")
def test_a_config_file_gives_valid_settings(code, tmp_path):
    if code.startswith("[[oidc."):
        code = code_of("docs/how-to/sign-in-with-oidc.md", "toml")[0] + code
    (file := tmp_path / "jobledger.toml").write_text(code)

    assert Settings(config=file).model_fields_set > {"config"}


@examples("python")
def test_python_imports_real_names_and_passes_real_options(code):
    tree = compile(code, "example", "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom(module) if module.startswith("jobledger"):
                exec(ast.unparse(node), {})
            case ast.Call(ast.Name("job"), _, keywords):
                assert {it.arg for it in keywords} <= {"name", *Options.model_fields}
            case ast.Attribute(ast.Name("client"), method):
                assert inspect.getattr_static(Client, method)
