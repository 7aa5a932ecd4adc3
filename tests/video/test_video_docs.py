"""The examples of the API's page run as they are written."""

import re
import shutil
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "python-api.md"
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_meets_its_own_assertions(example, plain_video, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(plain_video, "in.mp4")
    exec(example, {"__name__": "example"})
