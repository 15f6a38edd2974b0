"""The search benchmark's baseline: `Trainer.hyperparameter_search` with Optuna, as an expert would set it up.

Run as `python -m mcreason.benchmarks.search_baseline RECIPE SPACE PRUNER MICRO_BATCH`. It prints its trials as JSON.
"""

import json
import sys
from dataclasses import replace
from typing import Any

import optuna
import torch
from torch import Tensor, nn
from transformers import Trainer, TrainingArguments
from transformers.trainer_pt_utils import LengthGroupedSampler

from mcreason.common.devices import best_precision
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.inputs.batch import Batch
from mcreason.modeling.inputs.features import Features
from mcreason.modeling.reader import Reader
from mcreason.training.config.loading import load_recipe
from mcreason.training.config.recipe import Recipe
from mcreason.training.experiments.search.evaluation_schedule import MIN_EVALUATIONS, EvaluationSchedule
from mcreason.training.experiments.search.space import load_space
from mcreason.training.experiments.search.trials import PRUNERS
from mcreason.training.runs.seen_record import run_sources


class _ForTrainer(nn.Module):
    def __init__(self, reader: Reader) -> None:
        super().__init__()
        self.reader = reader

    def forward(self, batch: Batch, labels: Tensor) -> dict[str, Tensor]:
        batch = batch.to(labels.device)
        scores = self.reader.scores(batch)
        return {"loss": self.reader.head.loss(scores, batch).mean(), "logits": scores}


def _length(question: Features) -> int:
    return max(map(len, question["input_ids"]))


class _GroupedByLength(Trainer):
    def _get_train_sampler(self, *_: Any) -> LengthGroupedSampler:
        batch = self.args.train_batch_size * self.args.gradient_accumulation_steps
        return LengthGroupedSampler(batch, lengths=list(map(_length, self.train_dataset)))


def _arguments(recipe: Recipe, pruner: str, micro_batch: int) -> TrainingArguments:
    """It evaluates at the steps that mcreason's trials do."""
    train, gpu, schedule = recipe.train, torch.cuda.is_available(), EvaluationSchedule()
    every = train.eval_every
    if pruner != "none" and schedule.is_worthwhile(recipe):
        every = schedule.eval_every(recipe, MIN_EVALUATIONS)
    precision = best_precision() if train.precision == "auto" else train.precision
    return TrainingArguments(
        recipe.output,
        use_cpu=not gpu,
        bf16=precision == "bf16",
        fp16=precision == "fp16",
        optim="adamw_torch_fused",
        per_device_train_batch_size=micro_batch,
        per_device_eval_batch_size=max(micro_batch, 32 if gpu else 2),
        gradient_accumulation_steps=train.global_batch_size // micro_batch,
        num_train_epochs=train.epochs,
        max_steps=train.max_steps or -1,
        warmup_steps=train.warmup_ratio,
        weight_decay=train.weight_decay,
        adam_beta1=train.betas[0],
        adam_beta2=train.betas[1],
        adam_epsilon=train.eps,
        max_grad_norm=train.max_grad_norm,
        seed=train.seed,
        eval_strategy="steps" if every else "epoch",
        eval_steps=every,
        label_names=["labels"],
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        logging_nan_inf_filter=False,
        logging_strategy="no",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )


def trainer_search(recipe: Recipe, rates: list[float], pruner: str, micro_batch: int) -> list[dict[str, Any]]:
    """Return each trial's `state`, `score` and `params`. The questions are tokenized once, for all trials."""
    config = replace(recipe.model, encoder="stock")
    backbone, sources = Backbone.open(config), run_sources(recipe)
    featurize = backbone.featurizer(config)
    train, dev = (list(map(featurize, sources[split])) for split in ("train", "dev"))

    def collate(questions: list[Features]) -> dict[str, Any]:
        batch = trainer.model.reader.collate(questions)
        return {"batch": batch, "labels": batch.labels}

    trainer: Any = _GroupedByLength(
        model_init=lambda: _ForTrainer(Reader(config, backbone, config.pretrained)),
        args=_arguments(recipe, pruner, micro_batch),
        data_collator=collate,
        train_dataset=train,
        eval_dataset=sorted(dev, key=_length),
        compute_metrics=lambda found: {"accuracy": float((found.predictions.argmax(1) == found.label_ids).mean())},
    )
    storage = optuna.storages.InMemoryStorage()
    trainer.hyperparameter_search(
        lambda trial: {"learning_rate": trial.suggest_categorical("train.lr", rates)},
        compute_objective=lambda metrics: metrics["eval_accuracy"],
        n_trials=len(rates),
        direction="maximize",
        backend="optuna",
        sampler=optuna.samplers.GridSampler({"train.lr": rates}, seed=0),
        pruner=PRUNERS[pruner](),
        storage=storage,
        study_name="baseline",
    )
    return [
        {"state": trial.state.name.lower(), "score": max(trial.intermediate_values.values()), "params": trial.params}
        for trial in optuna.load_study(study_name="baseline", storage=storage).trials
    ]


if __name__ == "__main__":
    recipe_path, space_path, pruner_name, micro_batch_size = sys.argv[1:]
    grid = load_space(space_path).grid()["train.lr"]
    print(json.dumps({"trials": trainer_search(load_recipe(recipe_path), grid, pruner_name, int(micro_batch_size))}))
