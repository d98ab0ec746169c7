"""The demo runs, and the manual's examples run beside it.

A command on the demo's files is run. One on the reader's own files is parsed, but not run.
"""

import json
import re
import runpy
import shlex
from contextlib import chdir
from enum import EnumType
from inspect import unwrap
from itertools import pairwise
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
import typer

from meaformer.cli import build_app, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
COMMAND = typer.main.get_command(build_app())


def python_in(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


def code_in(page):
    """Each line of a shell block, and each span of code in the text."""
    parts = re.split(r"^ *```(\w*)\n", page.read_text().replace("\\\n", " "), flags=re.M)
    prose, kinds, blocks = parts[::4], parts[1::4], parts[2::4]
    shell = [block for kind, block in zip(kinds, blocks, strict=True) if kind in ("", "sh")]
    return "".join(shell).splitlines(), re.findall(r"`([^`]+)`", "".join(prose))


def commands_in(lines):
    """The arguments of each `meaformer` command, with optional parts put in."""
    found = (re.search(r"(?:^\s*|bin/|-m )meaformer ([a-z].*)", line, re.S) for line in lines)
    return [shlex.split(re.sub(r"[][]|\.\.\.", "", x[1]), comments=True) for x in found if x]


def options_of(command):
    """Each option's choices, if it has any."""
    options, hints = {"--help": []}, get_type_hints(unwrap(command.callback))
    for one in command.params:
        kinds = [hints[one.name], *get_args(hints[one.name])]
        choices = [choice for kind in kinds if isinstance(kind, EnumType) for choice in kind]
        options |= dict.fromkeys(one.opts + one.secondary_opts, choices)
    for part in getattr(command, "commands", {}).values():
        options |= options_of(part)
    return options


def faults_in(arguments):
    name, *rest = arguments
    if name not in COMMAND.commands:
        return [name]
    options, faults = options_of(COMMAND.commands[name]), []
    for word, value in pairwise([*rest, ""]):
        if word.startswith("--") and word not in options:
            faults.append(word)
        elif value and options.get(word):
            faults += [one for one in value.split("|") if one not in options[word]]
    return faults


@pytest.fixture(scope="module")
def after_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with chdir(folder), pytest.raises(SystemExit) as stop:
        main(["demo"])
    assert not stop.value.code
    return folder


def test_the_demo_measures_tracks_and_reports(after_demo):
    tracked = json.loads((after_demo / "demo/tracked/tracking.json").read_text())
    assert len(tracked["visits"]) == 3
    assert {link["event"] for link in tracked["links"]} >= {"persistent", "merged", "disappeared"}
    assert tracked["visits"][-1]["overall"] in (after_demo / "demo/tracked/report.html").read_text()
    assert len(list(after_demo.glob("demo/measured/*.png"))) == len(tracked["visits"][0]["lesions"])


@pytest.mark.parametrize("page", [*filter(python_in, PAGES)], ids=lambda page: page.name)
def test_python_examples_run(after_demo, page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text(python_in(page))
    with chdir(after_demo):
        runpy.run_path(str(script), run_name="__main__")


ON_THE_DEMO = [
    arguments
    for page in PAGES
    for arguments in commands_in(code_in(page)[0])
    if "demo/" in " ".join(arguments) and arguments[0] != "serve"
]


@pytest.mark.parametrize("arguments", ON_THE_DEMO, ids=lambda arguments: arguments[0])
def test_commands_on_the_demo_s_files_run(after_demo, arguments, cli):
    with chdir(after_demo):
        done = cli(*arguments)
    assert done.status == 0, done.err


@pytest.mark.parametrize("page", [x for x in PAGES if x.stem != "CHANGELOG"], ids=lambda x: x.name)
def test_each_command_option_and_benchmark_exists(page):
    lines, spans = code_in(page)
    assert [fault for x in commands_in(lines + spans) for fault in faults_in(x)] == []
    lone = {x.split()[0].split("=")[0] for x in spans if re.match("--[a-z]", x)}
    # Another program's option is shown in a command of that program on the same page.
    others = {word for line in lines if not commands_in([line]) for word in line.split()}
    assert lone - others - options_of(COMMAND).keys() == set()
    scripts = re.findall(r"-m benchmarks\.([a-z_]+)", page.read_text())
    assert [name for name in scripts if not (ROOT / f"benchmarks/{name}.py").exists()] == []


def test_a_wrong_command_option_or_choice_would_be_seen():
    lines = [
        "meaformer mesure",
        "meaformer measure A --clik 1",
        "meaformer match [--method paper|x]",
    ]
    assert [faults_in(x) for x in commands_in(lines)] == [["mesure"], ["--clik"], ["x"]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
