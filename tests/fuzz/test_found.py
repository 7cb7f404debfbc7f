import pytest

from tests.fuzz.target import check
from tests.support import DATA


@pytest.mark.parametrize("path", sorted((DATA / "fuzzed").iterdir()), ids=lambda path: path.name)
def test_an_input_that_once_broke_something(path):
    check(path.read_bytes())
