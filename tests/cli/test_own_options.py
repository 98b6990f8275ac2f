import json
from pathlib import Path

import pytest

from tests import own_probe
from tests.kit import write_table

RUN = ("run", "parts.csv", "--model", "ngram/parts.csv", "--json")
MINE = ("--probe", "own/mine.py:NextCode")
RIVAL = ("--probe", "own/mine.py:Rival")


@pytest.fixture(autouse=True)
def files(cli):
    write_table(Path("parts.csv"))
    Path("own").mkdir()
    Path("own/mine.py").write_text(own_probe.SOURCE)


def config(text):
    Path("own/audit.toml").write_text(text)
    return "--config", "own/audit.toml"


def asked(ran):
    code, out, err = ran
    assert code == 0, err
    return {finding["probe"]: finding["planned"] for finding in json.loads(out)["findings"]}


def test_each_field_of_a_named_probe_is_a_flag(cli):
    ran = cli(*RUN, "--depth", 3, *MINE, "--style=long", "--tags", "a", "--tags", "b", "--weights", '{"a": 2}')
    assert asked(ran) == {"acme/next-code": 3}
    assert json.loads(ran[1])["setup"]["parameters"]["probe_settings"] == {
        "acme/next-code": {"depth": 3, "style": "long", "tags": ["a", "b"], "weights": {"a": 2}}
    }


def test_an_installed_probe_has_its_flags(cli, tmp_path, monkeypatch):
    own_probe.install(tmp_path / "site", monkeypatch)
    assert asked(cli(*RUN, "--probe", "acme/next-code", "--depth", 2)) == {"acme/next-code": 2}


def test_help_lists_a_probes_flags_under_its_name_only_once_it_is_named(cli):
    section = cli("run", "--help", *MINE)[1].partition("\nacme/next-code:\n")[2]
    assert " ".join(section.split()).startswith("--depth N Rows to ask about (1).")
    assert "--depth" not in cli("run", "--help")[1]


def test_the_config_file_names_a_probe_beside_it_and_flags_win(cli):
    saved = config('probes = ["mine.py:NextCode"]\n[probe_settings."acme/next-code"]\ndepth = 4\n')
    assert asked(cli(*RUN, *saved)) == {"acme/next-code": 4}
    assert asked(cli(*RUN, *saved, "--style", "long")) == {"acme/next-code": 4}
    assert asked(cli(*RUN, *saved, "--depth", 2)) == {"acme/next-code": 2}
    assert asked(cli(*RUN, *saved, *RIVAL)) == {"acme/rival": 1}


def test_a_clashing_option_is_set_in_toml(cli):
    saved = config('[probe_settings."acme/rival"]\ndepth = 2\nseed = 5\n')
    assert asked(cli(*RUN, *saved, *MINE, *RIVAL, "--seed", 1)) == {"acme/next-code": 1, "acme/rival": 2}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((*RIVAL, "--seed=1"), 'Prober itself. Set seed under [probe_settings."acme/rival"] in a TOML file'),
        ((*MINE, *RIVAL, "--depth", 2), "--depth is an option of both the probe acme/next-code and the probe acme/r"),
        (("--depth", 2), "No such option"),
        ((*MINE, "--depth", 10), "acme/next-code: depth cannot be 10"),
        ((*MINE, "--weights", "a=2"), "--weights takes JSON"),
        (("--probe", "gone.py:NextCode", "--depth", 2), "gone.py:NextCode cannot be loaded"),
        ((*MINE, "--broken"), "The probe acme/next-code raised KeyError in `trials` (mine.py, line"),
    ],
)
def test_a_mistake_ends_with_a_message(cli, arguments, words):
    code, _, err = cli(*RUN, *arguments)
    assert code == 2
    assert words in err and "Traceback" not in err
