from tests.support.controller import controlled  # noqa: F401
