import os
import stat
import sys

import pytest

from tutelage_core.label_store import LabelStore
from tutelage_core.storage import atomic


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file modes")
@pytest.mark.parametrize("umask", [0o002, 0o022, 0o077])
def test_what_we_store_follows_the_umask_whatever_mode_a_library_gave_it(tmp_path, umask):
    before = os.umask(umask)
    try:
        with atomic(tmp_path / "file") as scratch:
            scratch.touch(0o600)
        with atomic(tmp_path / "folder") as scratch:
            (scratch / "inner").mkdir(parents=True)
            (scratch / "inner" / "weights.bin").touch(0o600)
        LabelStore(tmp_path / "labels.sqlite").close()
    finally:
        os.umask(before)
    for name in ("file", "folder/inner/weights.bin", "labels.sqlite"):
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o666 & ~umask
