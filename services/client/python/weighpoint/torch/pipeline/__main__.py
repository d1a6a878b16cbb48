"""What `weighpoint worker` becomes for a job with a PyTorch model."""

import gc
import sys
import traceback

from ..._c import Call
from ..._errors import Error, Unsupported
from . import _c, train
from ._callbacks import describe_failure


def main() -> int:
    gc.freeze()  # so that no collection, in training or at the exit, walks all of PyTorch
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
