import pytest
from chaos import ENGINES, Trial


@pytest.mark.parametrize(("seed", "engine"), list(enumerate([*ENGINES] * 4)))
def test_the_promises_survive_kills_and_damage(seed, engine, tmp_path):
    assert Trial(seed, tmp_path / "project", engine).run()["accepted scores checked"]
