from pathlib import Path

import pytest

from redraft.core.files import replacing


def test_a_failed_write_leaves_the_old_file_whole_and_no_scrap():
    path = Path("variant.json")
    path.write_text("old")

    def write_half():
        with replacing(path) as scratch:
            scratch.write_text("ne")
            raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        write_half()
    assert path.read_text() == "old"
    assert list(Path().iterdir()) == [path]
