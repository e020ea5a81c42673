import pytest
from chaos import Trial


@pytest.mark.parametrize("seed", range(8))
def test_the_promises_survive_kills_and_damage(seed, tmp_path):
    assert Trial(seed, tmp_path / "project").run()["accepted scores checked"]
