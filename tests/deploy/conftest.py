from tests.end_to_end.conftest import text, weighpoint

__all__ = ["text", "weighpoint"]
