from tests.end_to_end.conftest import text, weighpoint  # noqa: F401 (fixtures)
