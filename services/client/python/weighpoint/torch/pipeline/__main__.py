"""What `weighpoint worker` becomes for a job with a PyTorch model."""

import sys
import traceback

from ..._c import Call
from ..._errors import Error, Unsupported
from . import _c, train
from ._callbacks import describe_failure


def main() -> int:
    try:
        train()
    except (Exception, SystemExit) as failure:
        if not isinstance(failure, Error) or isinstance(failure, Unsupported):
            traceback.print_exc()
        call = Call()
        describe_failure(failure, call)
        status: int = _c.rank_report(call)
        return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
