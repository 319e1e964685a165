import pytest

from schemas.errors import exit_on_user_error


@pytest.mark.parametrize(("module", "extra"), [("timm.data", "trainer"), ("packaging", "pipeline")])
def test_a_missing_optional_package_names_its_extra(module, extra):
    with pytest.raises(SystemExit, match=rf"knowledge-clip\[{extra}\]"), exit_on_user_error():
        raise ModuleNotFoundError(name=module)


@pytest.mark.parametrize("bug", [KeyError("x"), ModuleNotFoundError(name="misspelt")])
def test_a_bug_keeps_its_traceback(bug):
    with pytest.raises(type(bug)), exit_on_user_error():
        raise bug
