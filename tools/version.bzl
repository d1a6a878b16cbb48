"""The version, which pyproject.toml alone states."""

def with_version(name, src, out, **attributes):
    """Copies a file, with the version in place of @VERSION@."""
    native.genrule(
        name = name,
        srcs = [src, "//:pyproject.toml"],
        outs = [out],
        cmd = """version=$$(sed -n 's/^version = "\\(.*\\)"$$/\\1/p' $(location //:pyproject.toml)) && """ +
              """sed "s/@VERSION@/$$version/" $(location %s) >$@""" % src,
        **attributes
    )
