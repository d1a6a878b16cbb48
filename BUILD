alias(
    name = "weighpoint",
    actual = "//services/cli:weighpoint",
)
