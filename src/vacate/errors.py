"""The errors that Vacate raises on purpose. Each names its cause and, where there is one, the fix."""

from collections.abc import Mapping


class VacateError(Exception):
    """The base of every error below."""

    def __reduce__(self) -> tuple[object, ...]:
        """By default, pickle would call the constructor without the keywords that some errors require."""
        return _restore, (type(self), self.args), self.__dict__


def _restore(kind: type[VacateError], args: tuple[object, ...]) -> VacateError:
    return kind.__new__(kind, *args)


class ConfigError(VacateError):
    """An option, selector, kubeconfig or credential cannot be used."""


class UnreachableError(VacateError):
    """The API server gave no answer."""


class ApiError(VacateError):
    """The API server refused a request. The fields are those of its Status reply."""

    def __init__(
        self,
        message: str,
        *,
        code: int,
        reason: str = "",
        kind: str = "",
        causes: Mapping[str, str] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.code, self.reason, self.kind = code, reason, kind
        self.causes = dict(causes or {})
        self.retry_after = retry_after


class NotFoundError(ApiError):
    """The object, such as a node, does not exist."""


class ForbiddenError(ApiError):
    """The server rejected the credentials, or the user lacks an RBAC permission."""


class MissingPermissionError(ForbiddenError):
    """RBAC refused. Code that can do without a permission catches only this, so that lapsed credentials stop it."""


class DrainError(VacateError):
    """A node was not drained. `remaining` maps each pod still on it (`namespace/name`) to the reason."""

    def __init__(self, message: str, *, node: str, remaining: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.node = node
        self.remaining = dict(sorted((remaining or {}).items()))


class DrainRefusedError(DrainError):
    """A pod may not be removed with the options given. `options` names the `DrainOptions` that would allow it."""

    options: tuple[str, ...] = ()


class DrainTimeoutError(DrainError):
    """The node's timeout passed."""
