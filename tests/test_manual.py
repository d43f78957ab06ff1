import re

import pytest

from tests.commands import ROOT

EXAMPLES = {
    f"{page.name}:{number}": code
    for page in sorted((ROOT / "docs").glob("*.md"))
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_examples_run_and_their_assertions_hold(example):
    assert "assert " in EXAMPLES[example]
    exec(EXAMPLES[example], {})
