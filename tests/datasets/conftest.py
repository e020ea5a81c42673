import pytest

from potato_xdist.datasets import load


@pytest.fixture
def read(tmp_path):
    def read(name, content=None, id="id", tags=(), **options):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(name, tmp_path, id, tags, **options)

    return read
