"""The commands, flags, Python names and shipped files of the first release are still there."""

import argparse
import inspect
import json
from operator import attrgetter
from pathlib import Path

import pytest

import mcreason
from mcreason.launch.arguments import build_parser
from support import ROOT

FIRST = json.loads(Path(__file__).with_name("interface-1.json").read_text())


@pytest.mark.parametrize("name", FIRST["commands"])
def test_a_command_keeps_its_flags_and_their_choices(name):
    parser = build_parser()
    for word in name.split():
        (commands,) = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
        parser = commands.choices[word]
    now = {flag: action.choices for action in parser._actions for flag in action.option_strings}
    for flag, choices in FIRST["commands"][name].items():
        assert flag in now
        assert now[flag] is None or (choices and set(choices) <= set(now[flag])), flag


def test_python_names_keep_their_parameters_in_order():
    assert set(FIRST["names"]) <= set(mcreason.__all__)
    for name, first in FIRST["parameters"].items():
        now = list(inspect.signature(attrgetter(name)(mcreason)).parameters.values())
        assert [each.name for each in now[: len(first)]] == first, name
        added = now[len(first) :]
        assert all(each.default is not each.empty for each in added), name


def test_scripts_and_shipped_files_are_where_they_were():
    assert [name for name in FIRST["files"] if not (ROOT / name).is_file()] == []
