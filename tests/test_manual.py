import re
from unittest.mock import patch

import pytest

from tests.commands import ROOT
from vagen_jax.models.families import FAMILIES

EXAMPLES = {
    f"{page.name}:{number}": code
    for page in sorted((ROOT / "docs").glob("*.md"))
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_examples_run_and_their_assertions_hold(example):
    assert "assert " in EXAMPLES[example]
    with patch.dict(FAMILIES):
        exec(EXAMPLES[example], {})
