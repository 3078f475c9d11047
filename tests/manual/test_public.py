import importlib

import pytest

from tests.manual.api_reference import PUBLIC, members, resolve


@pytest.mark.parametrize("module", PUBLIC)
def test_a_module_exports_just_the_listed_names(module):
    imported = importlib.import_module(module)
    assert sorted(imported.__all__) == sorted(PUBLIC[module])
    assert [name for name in PUBLIC[module] if not hasattr(imported, name)] == []


@pytest.mark.parametrize("module", PUBLIC)
def test_no_listed_member_is_gone(module):
    gone = [
        f"{name}.{member}"
        for name, listed in PUBLIC[module].items()
        for member in listed or []
        if member not in members(resolve(module, name))
    ]
    assert gone == []
