"""The baseline of `bench --parts serve`: a FastAPI endpoint over transformers, as one would write it for an export.

It batches a request's options, pads them to the longest alone, and computes in 16 bits on a GPU.
"""

import os
import socket
import sys
import threading
from contextlib import nullcontext
from typing import Any

import torch
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from transformers import AutoModelForMultipleChoice, AutoTokenizer


class Asked(BaseModel):
    context: str
    question: str
    options: list[str]


class Body(BaseModel):
    questions: list[Asked]


def create_app(folder: str) -> FastAPI:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    half = torch.bfloat16 if device == "cpu" or torch.cuda.is_bf16_supported(False) else torch.float16
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForMultipleChoice.from_pretrained(folder)
    model.to(device)
    app, tokenizing, turn = FastAPI(), threading.Lock(), threading.Lock()

    def answer(asked: Asked) -> dict[str, Any]:
        first, lead = (asked.context, f"{asked.question} ") if asked.context else (asked.question, "")
        pairs = [(first, lead + option) for option in asked.options]
        with tokenizing:  # setting its truncation is not thread-safe
            inputs = tokenizer(pairs, padding=True, truncation=True, return_tensors="pt")
        with torch.inference_mode(), torch.autocast(device, half, enabled=device == "cuda"):
            logits = model(**{name: value[None].to(device) for name, value in inputs.items()}).logits[0]
        return {"prediction": int(logits.argmax()), "probabilities": logits.float().softmax(0).tolist()}

    @app.post("/predict")
    def predict(body: Body, take_turns: bool = False) -> dict[str, Any]:
        """FastAPI runs it in a pool of threads. Whether they had better take turns depends on the machine."""
        with turn if take_turns else nullcontext():
            return {"answers": list(map(answer, body.questions))}

    return app


def _end_with_the_benchmark() -> None:
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_benchmark, daemon=True).start()
    server = uvicorn.Server(uvicorn.Config(create_app(sys.argv[1]), access_log=False, log_level="warning"))
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:  # named, so that asyncio sets TCP_NODELAY
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        server.run([listener])
