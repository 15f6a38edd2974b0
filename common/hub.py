"""Names on the Hugging Face Hub, and its refusals."""

import os

ADAPTER_CONFIG = "adapter_config.json"
"""The file that marks a PEFT adapter."""


def split_revision(name: str) -> tuple[str, str | None]:
    """Return (repository, revision) for `NAME@REVISION`. A folder's name is left whole."""
    repository, _, revision = name.partition("@")
    return (repository, revision) if revision and not os.path.isdir(name) else (name, None)


def gated_message(error: BaseException | None, repository: str) -> str | None:
    """Say how to get access, if `error` comes from a gated repository. A data set's is `datasets/OWNER/NAME`."""
    from huggingface_hub.errors import GatedRepoError

    # `datasets` drops the cause, and passes on only its own words.
    while error and not isinstance(error, GatedRepoError) and "is a gated dataset" not in str(error):
        error = error.__cause__
    if error is None:
        return None
    return (
        f"{repository} is gated. Accept its terms at https://huggingface.co/{repository}, and then log in to that "
        "account with `hf auth login`, or set HF_TOKEN."
    )
