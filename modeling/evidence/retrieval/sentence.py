"""A retrieved sentence."""

from typing import Self


class Retrieved(str):
    """A sentence that knows where it stands in its corpus, so that whatever passes evidence on keeps that too."""

    file: str | None = None
    page: int | None = None

    def at(self, file: str, page: int | None) -> Self:
        self.file, self.page = file, page
        return self
