from tests.frontend.cli.conftest import program

__all__ = ["program"]
