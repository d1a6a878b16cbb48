# The page's scripts are one module, in this order.
genrule(
    name = "script",
    srcs = ["page/%s.js" % name for name in "parts chart timeline tables main".split(" ")],
    outs = ["page.js"],
    cmd = "cat $(SRCS) > $@",
)

# The page's style and its script, as C strings.
genrule(
    name = "assets",
    srcs = [
        "page.js",
        "page/style.css",
    ],
    outs = ["assets.c"],
    cmd = """
        embed() {
          echo "const char $$1[] = {"
          od -An -v -td1 "$$2" | sed 's/[0-9][0-9]*/&,/g'
          echo "0};"
        }
        embed html_style $(location page/style.css) > $@
        embed html_script $(location page.js) >> $@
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
