from numba.core.caching import CacheImpl

from spreadlab.ica.fused import _compiled


def test_a_loop_compiles_where_no_folder_can_hold_its_cache(monkeypatch):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])  # chmod would not stop root
    assert _compiled()(lambda x: x + 1)(1) == 2
