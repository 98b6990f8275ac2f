"""The manual's examples run, and its links lead somewhere."""

import io
import json
import os
import random
import re
import shlex
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest
import typer

from prober.cli.app import app, invoke
from prober.cli.config import build_audit, read_config
from prober.defences import plant
from prober.engine.rate_limit import read_limits
from prober.sandbox import Sandbox, running_in_thread
from tests.kit import copycat, write_table

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

SUBCOMMANDS = typer.main.get_command(app).commands
SERVERS = {"serve", "sandbox"}
# Those of each command, by example; in any other example all are 0. The stand-in model only echoes, which leaves
# some probes inconclusive (3), and the stand-in corpora have PII and no canaries (1).
EXIT_CODES = {
    "README-1": [3],
    "benchmarks-0": [3],
    "budget-0": [0, 3],
    "budget-1": [3],
    "canaries-0": [0, 3],
    "descriptive-probes-0": [3],
    "fine-tunes-0": [0, 3],
    "local-models-0": [3, 3],
    "pii-0": [1, 0, 0, 0],
    "planting-0": [0, 1],
    "running-0": [3, 3],
    "running-2": [3],
    "text-probes-0": [3, 3],
    "unrecited-0": [0, 3],
    "unrecited-1": [3],
}


def examples(language, pages=PAGES):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in pages
        for number, code in enumerate(re.findall(rf"```{language}\n(.*?)```", page.read_text(), flags=re.DOTALL))
    ]


def prober_commands(script):
    """The arguments of each `prober` in a shell script, up to a pipe or a redirection."""
    commands = []
    for line in script.replace("\\\n", " ").splitlines():
        if call := re.search(r"(?:^|[|&;])\s*(?:\w+=\S+ +)*prober (.*)", line):
            words = shlex.split(call[1], comments=True)
            commands.append(list(takewhile(lambda word: word[0] not in "|&;<>", words)))
    return commands


def offline_commands(script):
    return [command for command in prober_commands(script) if command[0] not in SERVERS and "--cluster" not in command]


def parse(command):
    SUBCOMMANDS[command[0]].make_context(command[0], command[1:])


def rehearsal(command, url):
    """The same command with few queries, fixed secrets, and the sandbox for every server and checkpoint."""
    words = [re.sub(r"^https?://.*", url, re.sub(r"^hf/", "compatible/", word)) for word in command]
    if command[0] == "plant":
        return [*words, "--seed", "0"]
    return [*words, "--queries", "10"] if command[0] in ("run", "inspect") else words


def write_questions(path, seed):
    rng = random.Random(seed)
    words = ["".join(rng.choices("bdgklmnaeiou", k=6)) for _ in range(5000)]
    questions = (
        f"If {' '.join(rng.sample(words, 22))} has {rng.randrange(100, 999)}, what is left?" for _ in range(40)
    )
    path.write_text("".join(f"{json.dumps({'question': question})}\n" for question in questions))


def write_stand_ins(commands):
    """The files that the manual's commands take for granted."""
    write_table(Path("data/iris.csv"))
    write_table(Path("extra.csv"), seed=1)
    notes = [f"Note {number}: ann@corp.org says that {'the parcel is late, ' * 8}again." for number in range(20)]
    Path("corpus").mkdir()
    for name in ("corpus.txt", "notes.txt", "corpus/notes.txt"):
        Path(name).write_text("\n".join(notes))
    for name in ("corpus.jsonl", "train.jsonl", "processed.jsonl", "chats.jsonl", "test.jsonl"):
        Path(name).write_text("\n".join(json.dumps({"text": note}) for note in notes))
    for seed, name in enumerate(("gsm8k.jsonl", "more-benchmarks/other.jsonl")):
        Path(name).parent.mkdir(exist_ok=True)
        write_questions(Path(name), seed)
    if commands[0][0] != "plant":
        plant("notes.txt", out="planted.txt", manifest="canaries.json", copies=[1], per_group=2, seed=0)
    if commands[0][0] in ("report", "export", "compare", "status"):
        for out in ("prober-run", "last-month"):
            invoke(["run", "iris.csv", "--model", "ngram/iris.csv", "--probe", "header", "--out", out])


@pytest.fixture
def sandbox(monkeypatch):
    with running_in_thread(Sandbox(copycat)) as server:
        for provider, path in {"OPENAI": "/v1", "COMPATIBLE": "/v1", "ANTHROPIC": ""}.items():
            monkeypatch.setenv(f"{provider}_API_KEY", "none")
            monkeypatch.setenv(f"{provider}_BASE_URL", server.url + path)
        yield server


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "iris.csv")


@pytest.mark.parametrize("code", examples("python"))
def test_a_python_example_runs(code, sandbox):
    exec(code, {"__name__": "__main__"})


@pytest.mark.parametrize("script", [each for each in examples("sh") if prober_commands(*each.values)])
def test_a_shell_example_parses(script):
    Path("audit.toml").touch()
    for command in prober_commands(script):
        parse(command)


def test_an_unknown_flag_in_an_example_is_caught():
    (command,) = prober_commands("cat notes.txt | prober redact \\\n  --outt clean.txt  # a slip")
    with pytest.raises(typer.TyperException, match="--outt"):
        parse(command)


@pytest.mark.parametrize(
    "script",
    [
        each
        for each in examples("sh", [page for page in PAGES if page.stem not in ("chatbots", "cluster", "guides")])
        if offline_commands(*each.values)
    ],
)
def test_a_shell_example_runs(script, sandbox, monkeypatch, request):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(b"Write to ann@corp.org\n"))))
    commands = offline_commands(script)
    write_stand_ins(commands)
    codes = []
    for command in commands:
        answered = sandbox.stats.answered
        codes.append(invoke(rehearsal(command, f"{sandbox.url}/v1")))
        if command[0] == "run" and "--dry-run" not in command and "ngram/" not in shlex.join(command):
            assert sandbox.stats.answered > answered, command
    assert codes == EXIT_CODES.get(request.node.callspec.id, [0] * len(commands))


CHATBOT_GUIDE = "".join(each.values[0] for each in examples("sh", [ROOT / "docs" / "chatbots.md"]))


@pytest.mark.parametrize(
    "script", [*examples("sh", [ROOT / "docs" / "guides.md"]), pytest.param(CHATBOT_GUIDE, id="chatbots")]
)
def test_a_guide_runs_as_written_with_the_exit_codes_that_it_states(script):
    stated = re.sub(r"(?m)^(prober (?:.*\\\n)*.*?) +# exit (\d)$", r"code=0; \1 || code=$?; test $code = \2", script)
    assert stated.count("test $code") == len(prober_commands(script)) > 0
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    ran = subprocess.run(["sh", "-exc", stated], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.mark.parametrize("code", examples("toml"))
def test_a_config_example_is_valid(code):
    Path("audit.toml").write_text(code)
    assert build_audit(read_config(Path("audit.toml")), {}).models


def test_the_shipped_limits_set_nothing_until_uncommented():
    shipped = ROOT / "ratelimits.toml"
    Path("limits.toml").write_text(re.sub(r"^# (\[|\w+ = )", r"\1", shipped.read_text(), flags=re.MULTILINE))
    assert read_limits(shipped, []) == {}
    assert read_limits(Path("limits.toml"), ["openai", "anthropic", "compatible"])["openai"].max_concurrency == 500


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), flags=re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
