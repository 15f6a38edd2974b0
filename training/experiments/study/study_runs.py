"""From a study's runs to their jobs."""

from collections.abc import Sequence

from mcreason.training.config.loading import flatten, to_tree
from mcreason.training.experiments.inputs import Inputs
from mcreason.training.experiments.jobs import SHARED_EVIDENCE, Job, data_digests
from mcreason.training.experiments.study.design import StudyRun, slug
from mcreason.training.runs.migrations import defaults_of, predates_judge
from mcreason.training.runs.run_folder import MAY_CHANGE, identity

JUDGE = "evidence.textual.judge"


def jobs_of(runs: Sequence[StudyRun], only: str | None, inputs: Inputs) -> list[Job]:
    """Return each run's job. A job's folder is named by its settings and data, so equal runs share one."""
    folder, jobs = inputs.folder, []
    known: dict[str, dict[str, str]] = {}
    named: dict[str, Job] = {}
    for run in runs:
        recipe = run.recipe
        if (data := repr((recipe.data, recipe.evidence))) not in known:
            known[data] = data_digests(recipe, only)
        settings = flatten(to_tree(recipe))
        # A run may change these when it resumes, but a table may be about them.
        compared = sorted(
            key for key in {*run.varied, "train.precision"} if key.endswith(MAY_CHANGE) and key in settings
        )
        hardware = [(key, settings[key]) for key in compared if settings[key] != defaults_of(1)[key]]
        key = identity(settings | known[data], only, *hardware)
        if (
            settings[JUDGE]
            and "textual" in recipe.evidence.sources
            and not predates_judge(folder, key, settings[JUDGE])
        ):
            key = identity(settings | known[data], only, *hardware, settings[JUDGE])  # its figure is in the table
        if key not in named:
            name = slug(f"{run.part} {run.variant}")[:50].strip("-") + f"-seed{run.seed}"
            recipe.output = str(next((folder / "runs").glob(f"*-{key}"), folder / "runs" / f"{name}-{key}"))
            if recipe.evidence.sources and not only:
                recipe.evidence.shared = recipe.evidence.shared or str(folder / SHARED_EVIDENCE)
            named[key] = Job.of(run.name, recipe, only)
            inputs.expect(named[key], recipe, known[data])
        jobs.append(named[key])
    return jobs
