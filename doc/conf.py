"""Sphinx settings. Build with ``sphinx-build -W doc doc/_build``."""

from importlib.util import find_spec

import skcalib

project = "skcalib"
release = skcalib.__version__
html_title = f"skcalib {release}"
html_theme = "furo"
html_show_copyright = False
exclude_patterns = ["_build"]
templates_path = ["_templates"]
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]

# The gallery's settings hold a function, which Sphinx cannot cache.
suppress_warnings = ["config.cache"]
smartquotes = False  # Options such as "auto" are code.
default_role = "py:obj"
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    # Without sbi, the example that needs it is shown but not run.
    "filename_pattern": r"\.py$" if find_spec("sbi") else r"(?<!sbi_checks)\.py$",
    "ignore_pattern": "benchmarks",
    "reset_argv": lambda settings, script: ["--quick"],
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
    "abort_on_example_error": True,
}
