"""cendor-tokenguard, set up to run offline: without its tokenizer, unless tiktoken's tables are at hand."""

import contextlib
import importlib
import os
import sys
from unittest import mock

os.environ.update(CENDOR_TELEMETRY="off", PYDANTIC_AI_NO_VERSION_CHECK="1")


def _offline_tiktoken():
    tiktoken = importlib.import_module("tiktoken")
    absent = FileNotFoundError("TIKTOKEN_CACHE_DIR lacks the table o200k_base: put it there, or unset the variable")
    with mock.patch("tiktoken.load.read_file", side_effect=absent):
        tiktoken.get_encoding("o200k_base")
    return tiktoken


TIKTOKEN = _offline_tiktoken() if os.environ.get("TIKTOKEN_CACHE_DIR") else None
sys.modules["tiktoken"] = None  # it would download its tables

tokenguard = importlib.import_module("cendor.tokenguard")
instrument = importlib.import_module("cendor.core").instrument


@contextlib.contextmanager
def tokenizer():
    sys.modules["tiktoken"] = TIKTOKEN
    yield
    sys.modules["tiktoken"] = None
