"""Sphinx's settings for `make docs`.

The source folder is the repository's root, so a relative link works both on GitHub and in the site.
"""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

from docutils import nodes
from docutils.utils.math import MathError
from docutils.utils.math.latex2mathml import tex2mathml
from numpy.typing import ArrayLike
from sphinx.addnodes import download_reference, pending_xref
from sphinx.application import Sphinx
from sphinx.transforms import SphinxTransform
from sphinx.util.inspect import signature, stringify_signature
from sphinx.util.logging import getLogger
from sphinx.util.typing import stringify_annotation
from sphinx.writers.html5 import HTML5Translator

from spreadlab.parts import Part
from spreadlab.training.devices import CPU

# The sidebar. A page that is missing from it fails the build.
NAVIGATION = {
    "Start here": ["docs/installing", "docs/tutorials"],
    "The δ-VAE": ["docs/experiments", "docs/own-images", "docs/best", "docs/data"],
    "Spread divergences": ["docs/library", "docs/mathematics"],
    "ICA": ["docs/recordings", "docs/recording-formats", "docs/spread-ica", "docs/ica"],
    "α-VIMCO": ["docs/alpha-vimco", "docs/estimators"],
    "Running experiments": [
        "docs/runs",
        "docs/clusters",
        "docs/comparing",
        "docs/tuning",
        "docs/lightning",
        "docs/own-parts",
        "docs/limits",
    ],
    "Results": ["docs/results", "results/report/README", "docs/performance"],
    "Reference": ["docs/api", "docs/reference/*"],
    "Example programs": ["examples/*"],
    "The project": ["docs/architecture", "CONTRIBUTING", "CHANGELOG"],
}
UNLISTED = ["src/spreadlab/data/mnist_sample.md"]  # pages that only a link leads to
# What a signature shows in place of Python's own text.
ABBREVIATIONS = {
    re.escape(stringify_annotation(ArrayLike, "smart")): "ArrayLike",
    r"[~\w.]*ndarray\[tuple\[[^]]*\], [~\w.]*dtype\[[^]]*\]\]": "ndarray",
    re.escape(repr(CPU)): "CPU",
    r"<class '(?:\w+\.)*(\w+)'>": r"\1",  # a class as a default, which Sphinx cannot parse
    r"^\(\*args[^,]*, \*\*kwargs[^,]*\)$": "()",  # a part with no constructor of its own
}

project = html_title = "spreadlab"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**.md", "docs/**.rst"]
include_patterns += ["examples/*.py", "results/report/*.md", *UNLISTED]
exclude_patterns = [".*", "build", "runs"]  # large folders, which need not be searched
source_suffix = {".md": "markdown", ".py": "markdown", ".rst": "restructuredtext"}

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.viewcode"]
myst_enable_extensions = ["dollarmath", "html_image"]
myst_heading_anchors = 4

default_role = "literal"  # `name` in a docstring is code, as it is in Markdown
add_module_names = False
autodoc_default_options = {"members": True, "show-inheritance": True}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
maximum_signature_line_length = 88
napoleon_custom_sections = ["Reference"]
napoleon_use_ivar = True
python_use_unqualified_type_names = True
strip_signature_backslash = True  # keeps the last character of a name like `components_`
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_math_renderer = "mathml"
html_css_files = ["site.css"]
html_static_path = ["site.css"]
html_copy_source = False
html_show_copyright = False


def add_site_markup(app: Sphinx, page: str, source: list[str]) -> None:
    """Add the navigation, which GitHub would show as raw text, and make a page of each example."""
    if page == root_doc:
        source[0] += "".join(toctree(pages, caption) for caption, pages in NAVIGATION.items())
    elif page == "results/report/README":
        source[0] += toctree(["*"])
    elif f"{page}.md" in UNLISTED:
        source[0] = f"---\norphan: true\n---\n{source[0]}"
    elif page.startswith("examples/"):
        name = Path(page).name
        has_picture = (app.srcdir / f"{page}.png").exists()
        picture = f"![The picture that this program draws]({name}.png)" if has_picture else ""
        source[0] = f"# {name}.py\n\n{picture}\n\n````python\n{source[0]}````\n"


def toctree(pages: list[str], caption: str = "") -> str:
    options = [":hidden:", ":glob:", *([f":caption: {caption}"] if caption else [])]
    return "\n".join(["\n\n```{toctree}", *options, "", *pages, "```\n"])


def import_lazy_names(app: Sphinx) -> None:
    """Import each name in `__all__`, because autodoc omits those that a package imports lazily."""
    for page in (app.confdir / "reference").glob("*.rst"):
        package = import_module(page.stem)
        for name in getattr(package, "__all__", []):
            setattr(package, name, getattr(package, name))


def tidy_signature(
    app: Sphinx, kind: str, name: str, item: Any, options: Any, arguments: str, returns: str
) -> tuple[str, str]:
    """Give a part the arguments of its `__init__`, not of `Part.__new__`, and shorten the types."""
    if kind == "class" and issubclass(item, Part):
        arguments = stringify_signature(
            signature(item.__init__, bound_method=True),
            show_return_annotation=False,
            unqualified_typehints=True,
        )
    return arguments and shorten(arguments), returns and shorten(returns)


def shorten(text: str) -> str:
    for pattern, short in ABBREVIATIONS.items():
        text = re.sub(pattern, short, text)
    return text


def skip_generated(app: Sphinx, kind: str, name: str, item: Any, *_: Any) -> bool | None:
    """Leave out a named tuple's fields and scikit-learn's routing, whose text is not ours."""
    is_field = str(item.__doc__).startswith("Alias for field number")
    return is_field or bool(re.fullmatch(r"set_\w+_request", name)) or None


def redirect_links(app: Sphinx, doctree: nodes.document) -> None:
    """Make a link to a source file a download, and a link to a folder plain text."""
    here = (app.srcdir / app.env.docname).parent
    for link in list(doctree.findall(pending_xref)):
        target = link["reftarget"]
        if link["reftype"] != "myst" or target in app.env.found_docs:
            continue
        if (app.srcdir / f"{target}.py").is_file():
            link.replace_self(download_reference("", "", *link, reftarget=f"/{target}.py"))
        elif target and (here / target).is_dir():
            link.replace_self(link.children)


class AbsoluteValues(SphinxTransform):
    """Read |x| in a docstring as an absolute value, and not as a reStructuredText substitution."""

    default_priority = 200  # before substitutions are resolved

    def apply(self) -> None:
        for node in list(self.document.findall(nodes.substitution_reference)):
            node.replace_self(nodes.Text(node.rawsource))


def write_mathml(translator: HTML5Translator, node: nodes.Element) -> None:
    """Write a formula as MathML, which a browser draws with no script and no network."""
    is_block = isinstance(node, nodes.math_block)
    # Without an empty group, docutils would put the subscript of an accented letter beneath it.
    latex = re.sub(r"(\\(?:bar|hat|tilde) *(?:\{[^{}]*\}|\\?\w+?))_", r"\1{}_", node.astext())
    try:
        formula = tex2mathml(latex.strip(), as_block=is_block)
    except MathError as error:
        getLogger(__name__).warning("cannot render a formula: %s", error, location=node)
    else:
        formula = formula.replace("<mo>&Apply", '<mo rspace="0.17em">&Apply')  # a gap after "log"
        translator.body.append(f'<div class="math">{formula}</div>' if is_block else formula)
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", import_lazy_names)
    app.connect("autodoc-process-signature", tidy_signature)
    app.connect("autodoc-skip-member", skip_generated)
    app.connect("source-read", add_site_markup)
    app.connect("doctree-read", redirect_links, priority=400)  # before downloads are collected
    app.add_transform(AbsoluteValues)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
