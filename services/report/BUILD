# The page's style and its script, as C strings.
genrule(
    name = "assets",
    srcs = glob(["page/*"]),
    outs = ["assets.c"],
    cmd = """
        embed() {
          echo "const char $$1[] = {"
          cat "$${@:2}" | od -An -v -td1 | sed 's/[0-9][0-9]*/&,/g'
          echo "0};"
        }
        embed html_style $(location page/style.css) > $@
        embed html_script $(location page/parts.js) $(location page/chart.js) \\
          $(location page/timeline.js) $(location page/tables.js) $(location page/main.js) >> $@
    """,
)

cc_library(
    name = "report",
    srcs = glob(["*.c"]) + [":assets"],
    hdrs = glob(["*.h"]),
    visibility = [
        "//services/cli:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//services/base",
        "//services/worker/job",
        "//services/worker/records",
    ],
)
