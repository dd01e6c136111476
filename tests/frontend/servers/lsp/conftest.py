import pytest

from tests.frontend.servers.lsp.client import connected
from tests.frontend.servers.lsp.programs import LIB


@pytest.fixture(scope="session")
def session():
    with connected() as editor:
        yield editor


@pytest.fixture
def editor(session, tmp_path):
    with session.in_folder(tmp_path.resolve()):
        yield session


@pytest.fixture
def app(editor):
    """An editor in a folder that has the module of `APP`."""
    editor.save("lib/maths.plumb", LIB)
    return editor
