"""What mcreason is compared with: our reconstruction of the papers' setups, and `transformers.Trainer` at its best.

Both train mcreason's head on the stock encoder, in the separate layout.
"""

import tempfile
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import SequentialSampler
from transformers import GradientCheckpointingLayer, Trainer, TrainerCallback, TrainingArguments

from mcreason.benchmarks.case import Case, Steps
from mcreason.benchmarks.stopwatch import Stopwatch
from mcreason.common.process_group import chunks
from mcreason.modeling.inputs.batch import Batch, collate
from mcreason.modeling.inputs.features import Features
from mcreason.modeling.reader import Reader
from mcreason.training.config.loop_config import TrainConfig
from mcreason.training.distributed.cluster import DTYPES


def run(reader: Reader, train: TrainConfig, case: Case, steps: Steps, precision: str, watch: Stopwatch) -> None:
    """Warm up and time a baseline. `steps` go from the longest questions to the shortest."""
    # torch's default, which mcreason turns off. cuDNN plans each new shape slowly, but the warm-up has them all.
    torch.backends.cuda.enable_cudnn_sdp(True)
    if case.checkpointing:
        reader.encoder.checkpoint_layers()
    if case.compiled:
        _compile_layers(reader.encoder.model)
    micro_batch = case.micro_batch or 1
    # No kernel may be loaded or compiled while the clock runs. Else one micro-batch, the largest, is warm-up enough.
    warmup = steps if watch.gpu or case.compiled else []
    if case.task == "predict":
        _predict_tuned(reader, steps, warmup, micro_batch, precision, watch)
    elif case.contender == "paper":
        _train_paper(reader.train(), train, steps, micro_batch, precision, watch)
    else:
        _train_tuned(reader.train(), train, steps, warmup, micro_batch, precision, watch)


def _compile_layers(model: nn.Module) -> None:
    """Regional compilation, as Accelerate offers: one layer is compiled for any length, and the others reuse it."""
    layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    for module in layers or [model]:
        module.compile(dynamic=True)


def _autocast(reader: Reader, precision: str) -> torch.autocast:
    return torch.autocast(next(reader.parameters()).device.type, DTYPES[precision], enabled=precision != "fp32")


def _train_paper(
    reader: Reader, train: TrainConfig, steps: Steps, micro_batch: int, precision: str, watch: Stopwatch
) -> None:
    """Every sequence is padded to the full length, and AdamW is torch's default one."""
    device = next(reader.parameters()).device
    optimizer = torch.optim.AdamW(reader.parameters(), train.lr, train.betas, train.eps, train.weight_decay)
    scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
    watch.watch(reader, optimizer)
    pad_id, kinds = reader.backbone.tokenizer.pad_token_id or 0, {"causal": reader.encoder.family.causal}
    kinds["option_edges"] = reader.head.reads_option_edges
    padded = watch.as_data(lambda some: collate(some, pad_id, reader.config.max_length, **kinds))

    def step(questions: list[Features]) -> None:
        for some in chunks(questions, micro_batch):
            with _autocast(reader, precision):
                loss = reader(padded(some).to(device)).sum() / len(questions)
            scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(reader.parameters(), train.max_grad_norm or torch.inf)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    for questions in steps[:2] if watch.gpu else [steps[0][:micro_batch]]:  # every micro-batch has the same shapes
        step(questions)
    watch.start()
    for questions in steps:
        step(questions)
    watch.stop()


class _ForTrainer(nn.Module):
    def __init__(self, reader: Reader) -> None:
        super().__init__()
        self.reader = reader

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        batch = batch.to(next(self.parameters()).device)
        return {"loss": self.reader(batch).mean()} if self.training else {"logits": self.reader.scores(batch)}


class _InOrder(Trainer):
    """The questions come grouped by length already, as its own sampler would group a whole data set."""

    def _get_train_sampler(self, *_: Any) -> SequentialSampler:
        return SequentialSampler(self.train_dataset)


def _trainer(reader: Reader, precision: str, watch: Stopwatch, data: Any = None, **settings: Any) -> Trainer:
    if watch.gpu and precision != "fp32":
        torch.set_float32_matmul_precision("high")  # TF32 for what autocast leaves in fp32, as ours has
    arguments = TrainingArguments(
        tempfile.gettempdir(),
        use_cpu=not watch.gpu,
        bf16=precision == "bf16",
        fp16=precision == "fp16",
        optim="adamw_torch_fused",
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        accelerator_config={"non_blocking": watch.gpu},
        logging_nan_inf_filter=False,  # it would wait for the device in every step
        logging_strategy="no",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **settings,
    )
    arguments._n_gpu = int(watch.gpu)  # with several in sight it would wrap the model in DataParallel
    collator = watch.as_data(lambda some: {"batch": reader.collate(some)})
    return _InOrder(_ForTrainer(reader), arguments, data_collator=collator, train_dataset=data)


def _train_tuned(
    reader: Reader, train: TrainConfig, steps: Steps, warmup: Steps, micro_batch: int, precision: str, watch: Stopwatch
) -> None:
    class Timer(TrainerCallback):
        def on_train_begin(self, *_: Any, optimizer: Any, **__: Any) -> None:
            optimizer = getattr(optimizer, "optimizer", optimizer)
            watch.watch(reader, optimizer)
            if not warmup:  # Trainer's own steps cannot be shorter than the global batch
                with _autocast(reader, precision):
                    loss = reader(reader.collate(steps[0][:micro_batch])).mean()
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()

        def on_epoch_begin(self, *_: Any, **__: Any) -> None:
            if not warmup:
                watch.start()

        def on_step_end(self, arguments: Any, state: Any, *_: Any, **__: Any) -> None:
            if state.global_step == len(warmup):
                watch.start()
            elif state.global_step == state.max_steps:
                watch.stop()

    trainer = _trainer(
        reader,
        precision,
        watch,
        [question for step in warmup + steps for question in step],
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=train.global_batch_size // micro_batch,
        max_steps=len(warmup + steps),
        learning_rate=train.lr,
        weight_decay=train.weight_decay,
        max_grad_norm=train.max_grad_norm,
    )
    trainer.add_callback(Timer())
    trainer.train()


def _predict_tuned(reader: Reader, steps: Steps, warmup: Steps, batch: int, precision: str, watch: Stopwatch) -> None:
    trainer = _trainer(reader, precision, watch, per_device_eval_batch_size=batch)
    questions = [question for step in steps for question in step]
    watch.watch(reader)
    trainer.predict(questions if warmup else questions[:batch])
    watch.start()
    trainer.predict(questions)
    watch.stop()
