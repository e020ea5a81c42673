import pytest
from chaos import ENGINES, Trial
from harness import slow_after


@pytest.mark.parametrize(("seed", "engine"), slow_after(2, list(enumerate([*ENGINES] * 4))))
def test_the_promises_survive_kills_and_damage(seed, engine, tmp_path):
    assert Trial(seed, tmp_path / "project", engine).run()["accepted scores checked"]
