import os
import sys
from unittest import mock

import pytest
from setuptools import find_packages

from mcreason.common.threads import BUSY_SPIN_COUNT
from mcreason.launch import cli
from support import DEADLINE, MCREASON, ROOT, background, command, json_lines, shell

NOT_PACKAGES = ("build", "mcreason", "tests")


def test_overrides_may_follow_flags():
    options = cli.parse(["train", "quickstart", "a=1", "--processes", "2", "b=2"])
    assert (options.overrides, options.processes) == (["a=1", "b=2"], 2)


def test_the_deepspeed_launchers_flag_is_accepted():
    assert cli.parse(["--local_rank=1", "train", "quickstart", "a=1"]).overrides == ["a=1"]


@pytest.mark.parametrize(
    ("words", "variables", "processes"),
    [
        ("plan quickstart --processes 4", {}, 1),
        ("train quickstart --processes 2", {}, 2),
        ("train quickstart", {"LOCAL_WORLD_SIZE": "4"}, 4),
        ("search quickstart --workers 3 --processes 2", {}, 6),
    ],
)
def test_the_spin_count_is_chosen_for_all_of_a_jobs_processes(words, variables, processes):
    with mock.patch.dict(os.environ, variables):
        assert cli._local_processes(cli.parse(words.split())) == processes


def test_a_redirected_log_is_plain_lines_and_stale_mpi_variables_do_no_harm(job, tmp_path):
    stale = {"PMI_SIZE": "4", "PMI_RANK": "2", "OMPI_COMM_WORLD_SIZE": "4"}
    crowded = {"OMP_NUM_THREADS": str(len(os.sched_getaffinity(0)) + 1), "OMP_DISPLAY_ENV": "VERBOSE"}
    with background(job.argv(), tmp_path / "log", **crowded, **stale) as process:
        assert process.wait(DEADLINE) == 0
    log = (tmp_path / "log").read_bytes()
    assert b"\r" not in log and b"\x1b" not in log and b"Loading weights" not in log
    assert b"100% 6/6" in log and job.summary()["processes"] == 1
    assert f"GOMP_SPINCOUNT = '{BUSY_SPIN_COUNT}'".encode() in log, "OpenMP started before the setting was made"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train quickstart train.lrr=1", "nearest is train.lr"),
        ("train quickstart train.lrr=1 --processes 3", "nearest is train.lr"),
        ("train quickstar", "neither a file nor one of the shipped recipes"),
        ("data show nowhere.json", "nowhere.json does not exist"),
        ("data show logic:val", "it has train, dev, test"),
    ],
)
def test_bad_input_gets_one_line_and_no_traceback(words, message):
    done = shell(*MCREASON, *words.split(), code=2)
    assert done.stdout == "" and len(done.stderr.strip().splitlines()) == 1 and message in done.stderr


def test_generated_questions_read_back_and_dev_has_its_own_nouns(tmp_path):
    printed = command("data", "show", "logic:dev")
    (tmp_path / "dev.jsonl").write_text(printed)
    assert command("data", "show", tmp_path / "dev.jsonl") == printed
    train, dev = (
        {option.split()[1] for row in json_lines(text) for option in row["options"]}
        for text in (command("data", "show", "logic:train"), printed)
    )
    assert dev and train.isdisjoint(dev)


def test_imports_stay_light():
    def imported(module, libraries):
        return shell(sys.executable, "-c", f"import sys, {module}; print(*{libraries} & sys.modules.keys())").stdout

    assert (
        imported("mcreason, mcreason.launch.cli, mcreason.training.config.loading", {"torch", "transformers"}) == "\n"
    )


def test_every_package_is_installed():
    folders = [path.parent.relative_to(ROOT) for path in ROOT.glob("[a-z]*/**/__init__.py")]
    found = {".".join(["mcreason", *folder.parts]) for folder in folders if folder.parts[0] not in NOT_PACKAGES}
    assert set(find_packages(ROOT, include=["mcreason*"])) == found | {"mcreason"}
