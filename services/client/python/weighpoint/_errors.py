"""What a failed call raises. With the first four and the last two, it has changed nothing."""


class Error(Exception):
    """Any failure. Its message names the thing and the cause."""


class Invalid(Error, ValueError):
    """A wrong name, shape, type or option."""


class NotFound(Error, LookupError):
    """No such component, version, stash or commit."""


class AlreadyExists(Error):
    """The name is taken."""


class Conflict(Error):
    """The call does not fit the component's present state."""


class Exhausted(Error):
    """Memory, disk or a stated limit."""


class Unsupported(Error):
    """This service or process cannot do it."""


class Unavailable(Error, ConnectionError):
    """The service cannot be reached, or the connection is closed."""


class Timeout(Error, TimeoutError):
    """No answer came in time."""


class Damaged(Error):
    """Stored bytes fail their checks."""


class Unauthenticated(Error):
    """One side does not accept the other's token or certificate."""


class PermissionDenied(Error):
    """The token is read-only."""


BY_CODE: dict[int, type[Error]] = {
    1: Invalid,
    2: NotFound,
    3: AlreadyExists,
    4: Conflict,
    5: Exhausted,
    6: Unsupported,
    7: Unavailable,
    8: Timeout,
    10: Damaged,
    12: Unauthenticated,
    13: PermissionDenied,
}
