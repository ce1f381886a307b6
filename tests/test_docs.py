"""The manual's commands and links are real."""

import re
import shlex

import pytest
import typer
from typer.testing import CliRunner

from retinode.cli import app
from tests.support.outside import ROOT

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
# The others need a cohort, a PACS or a running node, and their own tests run them.
SELF_CONTAINED = ("phantom", "inspect", "analyse", "init")


def commands(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", " ")
    lines = re.findall(r"^(?:sudo \S*|\.venv/bin/)?retinode ([^>|\n]*)", blocks, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def usage_errors(arguments):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    context = command.context_class(command)
    values, extra, _ = command.make_parser(context).parse_args(list(arguments))
    given = {name for name, value in values.items() if isinstance(value, str | tuple | list | bool)}
    return extra + [each.name for each in command.params if each.required and each.name not in given]


@pytest.mark.parametrize("arguments", [each for page in PAGES for each in commands(page)], ids=" ".join)
def test_each_command_has_the_options_and_arguments_shown(arguments):
    assert usage_errors(arguments) == []


def test_a_wrong_command_would_be_noticed():
    assert usage_errors(["analyse", "study"]) == ["out"]
    with pytest.raises(Exception, match="No such option"):
        usage_errors(["inspect", "study", "--pixel-data"])


def test_the_commands_that_need_only_files_run_as_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runnable = [each for each in commands(ROOT / "README.md") if each[0] in SELF_CONTAINED]

    for arguments in runnable:
        assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0

    assert [each[0] for each in runnable] == list(SELF_CONTAINED)
    assert len(list(tmp_path.glob("reports/*/report.pdf"))) == 1


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in PAGES[0].read_text()
    ] == []
