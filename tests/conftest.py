import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from postgres import postgres, postgres_address  # noqa: F401
from s3 import s3, s3_server  # noqa: F401

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")

# A shell starts its background jobs with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets, which is not part of the repository."""
    folder = Path(os.environ.get("TALLYTREE_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(f"no public data sets in {folder}; set TALLYTREE_SHARED")
    return folder.resolve()
