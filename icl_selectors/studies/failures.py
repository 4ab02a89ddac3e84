"""What is said and stored when a cell fails. Another library's message may quote an API key, so none is kept."""

import os
import re
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from icl_selectors.core.secrets import without_secrets
from icl_selectors.errors import SelectorError, brief

LOG_FILE = "errors.log"
_SHORTEST_SECRET = 6  # replacing anything shorter would garble the message


class FailureLog:
    def __init__(self, folder: Path, model_arguments: Iterable[Mapping[str, Any]]) -> None:
        self.path = folder / LOG_FILE
        self.secrets = secrets_in(model_arguments)

    def add(self, error: Exception) -> str:
        """Logs the traceback, and returns one line for the report."""
        with suppress(OSError), self.path.open("a", encoding="utf-8") as log:  # the failure may be a full disk
            print(self.hidden("".join(traceback.format_exception(error))), file=log)
        message = self.hidden(str(error))  # before `brief` can cut a key in two
        if isinstance(error, SelectorError):
            return message
        return brief(Exception(message)).replace("Exception", type(error).__name__, 1)

    def hidden(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


def secrets_in(model_arguments: Iterable[Mapping[str, Any]]) -> list[str]:
    """And in the environment. The longest come first, since one may hold another."""
    found = {secret for source in (*model_arguments, os.environ) for secret in _secrets(source)}
    return sorted((secret for secret in found if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True)


def _secrets(arguments: Mapping[str, Any]) -> Iterator[str]:
    """The words of the arguments' values that `without_secrets` removes."""
    yield from set(_words(arguments)) - set(_words(without_secrets(arguments)))


def _words(value: object) -> list[str]:
    if isinstance(value, Mapping):
        return [word for item in value.values() for word in _words(item)]
    return re.split(r"[\s:/@?&=]+", str(value))
