"""A stage is one pass through the training loop, in a folder of its own under the run's `evidence/`."""

import logging
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from mcreason.common.checksums import verify_checksums, write_checksums
from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.files import atomic_write, link_tree, read_json, write_json
from mcreason.modeling.backbones.pretrained import BUILDING, fetch_weights
from mcreason.modeling.evidence import evidence_sources
from mcreason.modeling.evidence.generation.decoding import count_beams
from mcreason.modeling.evidence.generation.generator import Generator, check_backbone, fingerprint
from mcreason.modeling.evidence.generation.sequences import Example
from mcreason.modeling.evidence.generator_config import DecodingConfig, GeneratorConfig
from mcreason.training.config.loop_config import LoopConfig
from mcreason.training.distributed.cluster import Cluster
from mcreason.training.evidence.tasks import GeneratorTask, perplexity
from mcreason.training.loop.trainer import Trainer
from mcreason.training.runs.names import CHECKPOINTS, EVIDENCE, MODEL, SUMMARY

log = logging.getLogger(__name__)

Report = dict[str, Any]


class Stages:
    def __init__(self, root: Path, cluster: Cluster) -> None:
        self.root, self.cluster = root, cluster
        self.reports: dict[str, Report] = {}

    def run(self, name: str, work: Callable[[Path], Report]) -> Path:
        """Do `work` in the stage's folder, unless it has been done. Returns the folder of its model."""
        folder, cluster = self.root / name, self.cluster
        if cluster.on_main((folder / SUMMARY).exists):
            log.info("Stage %s has already finished", name)
        else:
            report = work(folder)
            cluster.on_main(lambda: write_json(folder / SUMMARY, report))
        cluster.on_main(lambda: shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True))
        self.reports[name] = cluster.on_main(lambda: read_json(folder / SUMMARY))
        cluster.wait_for(folder / MODEL)
        return folder / MODEL

    def train_generator(
        self,
        folder: Path,
        build: Callable[[], Generator],
        examples: tuple[Sequence[Example], Sequence[Example]],
        settings: LoopConfig,
        section: str,
        finish: Callable[[Path], None] = lambda folder: None,
    ) -> Report:
        """`examples` are those to train on and those held out."""
        train, dev = examples
        log.info("Stage %s: %d examples, %d held out", folder.name, len(train), len(dev))
        with BUILDING:
            torch.manual_seed(settings.seed)
            generator = build().to(self.cluster.device)
        report = {"initial_perplexity": perplexity(generator, dev, self.cluster)} if dev else {}
        task = GeneratorTask(f"Stage {folder.name}", generator, train, dev, finish)
        return report | Trainer(task, settings, self.cluster, section).run(folder)

    def copy_model(self, folder: Path, trained: Path, finish: Callable[[Path], None]) -> Report:
        """Take a generator or an index that was made elsewhere as this stage's model."""

        def copy() -> None:
            verify_checksums(trained)
            with atomic_write(folder / MODEL) as aside:
                link_tree(trained, aside)
                finish(aside)
                write_checksums(aside)

        self.cluster.on_main(copy)
        return {"trained": str(trained)}


def check_generator(config: GeneratorConfig, decoding: DecodingConfig) -> None:
    """Build it on the meta device, which makes every check and loads no weights."""
    check_backbone(config)
    fetch_weights(config.backbone)
    count_beams(Generator.from_backbone(config, device_map="meta"), decoding)


def check_finished(model: Path) -> None:
    """Refuse a finished stage's model that is no longer as it was saved."""
    try:
        if not model.is_dir():
            raise DamagedFile(f"{model} is missing")
        verify_checksums(model)
    except DamagedFile as error:
        raise DamagedFile(f"{error}. To run that stage again, delete {model.parent}.") from error


def find_trained(name: str, kind: str) -> tuple[Path, str]:
    """The folder and fingerprint of the generator at `name`: itself, or a run or a saved model that has one."""
    path = Path(name).expanduser()
    for folder in path, path / EVIDENCE / kind / MODEL, path / EVIDENCE / kind:
        if (folder / evidence_sources.DESCRIPTION).is_file() and evidence_sources.kind_of(folder) == kind:
            verify_checksums(folder)
            return folder, fingerprint(folder)
    raise UserError(f"there is no trained {kind} generator at {name}")
