"""A whole study, from its name to its table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mcreason.common.files import atomic_write, write_json
from mcreason.training.experiments.inputs import Inputs
from mcreason.training.experiments.jobs import Runner, claim_folder
from mcreason.training.experiments.locks import FileLocks
from mcreason.training.experiments.run_set import RunSet
from mcreason.training.experiments.study import table
from mcreason.training.experiments.study.design import Design, StudyRun, load_design, narrow, runs_of, scoped_overrides
from mcreason.training.experiments.study.study_runs import jobs_of
from mcreason.training.preflight import check_recipe_output
from mcreason.training.runs.names import STUDY
from mcreason.training.runs.run_settings import show

FORMAT_VERSION = 2


class StudyPlan(NamedTuple):
    name: str
    design: Design
    runs: list[StudyRun]
    folder: Path


def plan_study(name: str, overrides: Sequence[str], parts: Sequence[str], seeds: int | None) -> StudyPlan:
    """`name` is a shipped study or a YAML file. This reads no data and writes nothing."""
    design, stem = load_design(name), Path(name).stem
    scoped = scoped_overrides(design, overrides)
    folder = Path(scoped[""].pop("output", None) or Path("runs", f"study-{stem}")).expanduser()
    narrow(design, parts, seeds)
    return StudyPlan(stem, design, list(runs_of(design, scoped, folder)), folder)


def describe_runs(plan: StudyPlan) -> list[str]:
    only = f" --only {plan.design.only}" if plan.design.only else ""
    return [f"{run.name}: {plan.design.parts[run.part].recipe} {show(run.settings)}{only}" for run in plan.runs]


def run_study(plan: StudyPlan, train: Runner) -> dict[str, Any]:
    """Train the runs that have not finished. The table is written even if the study stops early."""
    for run in plan.runs:
        check_recipe_output(run.recipe, plan.folder)
    claim_folder(plan.folder, STUDY, FORMAT_VERSION)
    inputs = Inputs(plan.folder, "study")
    jobs = jobs_of(plan.runs, plan.design.only, inputs)
    study = RunSet(list(dict.fromkeys(jobs)), inputs, FileLocks(plan.folder))
    try:
        train(study, "run")
    finally:
        study.locks.close()
        result = table.results(plan.design, plan.runs, jobs, study)
        write_json(plan.folder / f"{plan.name}.table.json", result)
        with atomic_write(plan.folder / f"{plan.name}.table.md") as aside:
            aside.write_text(table.render(result), encoding="utf-8")
    return result
