import re

import pytest
from typer.testing import CliRunner

from retinode.cli import app
from retinode.errors import RetinodeError
from retinode.settings.node import load_settings


def init(*arguments):
    return CliRunner().invoke(app, ["init", *map(str, arguments)], catch_exceptions=False)


def test_the_configuration_loads_as_written_and_with_every_example_in_force(tmp_path, monkeypatch):
    config, data_dir = tmp_path / "etc/retinode.toml", tmp_path / 'a "quoted" földer'
    init("--out", config, "--data-dir", data_dir)
    assert (load_settings(config).data_dir, load_settings(config).destinations) == (data_dir, ())

    monkeypatch.setenv("EHR_TOKEN", "token")
    config.write_text(re.sub(r"^# (?=\[|\w+ = )", "", config.read_text(), flags=re.MULTILINE))

    assert [destination.name for destination in load_settings(config).destinations] == ["pacs", "ehr"]


def test_an_existing_file_is_never_replaced(tmp_path):
    (config := tmp_path / "retinode.toml").write_text("mine")

    with pytest.raises(RetinodeError, match="exists already"):
        init("--out", config)
    assert config.read_text() == "mine"


@pytest.mark.parametrize("command", ["serve", "check", "verify"])
def test_the_defaults_never_stand_in_for_a_configuration_that_was_not_named(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RETINODE_CONFIG", raising=False)
    init()

    with pytest.raises(RetinodeError, match=r"Add --config retinode\.toml"):
        CliRunner().invoke(app, [command], catch_exceptions=False)
