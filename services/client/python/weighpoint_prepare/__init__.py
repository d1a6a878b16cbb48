"""What the `weighpoint` program asks of Hugging Face's libraries: models by name, and tokenizers.

The program runs this package as a child (services/worker/data/helper.h). It stands beside the
`weighpoint` package so that it needs neither NumPy nor the client library.
"""


class Refusal(Exception):
    """The input's fault. The message names the thing and the cause."""
