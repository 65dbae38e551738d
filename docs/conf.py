"""Builds the manual as a site: sphinx-build --fail-on-warning docs docs/_site"""

import gpuforest

project = "gpuforest"
release = gpuforest.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
exclude_patterns = ["_site", "_templates"]
templates_path = ["_templates"]
html_theme = "furo"
html_title = f"gpuforest {release}"
html_show_copyright = False

# Links to headings then work as they do in a repository browser.
myst_heading_anchors = 3

# The reference lists what each module's `__all__` does.
autosummary_ignore_module_all = False
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
napoleon_google_docstring = False
# Napoleon's other layouts drop the underscore of `classes_`, and misread entries that name several attributes.
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = napoleon_use_rtype = False
# Quotes in docstrings are Python's.
smartquotes = False
# A name in single backticks is code, and becomes a link if the reference has it.
default_role = "py:obj"


def skip_foreign_members(app, what, name, member, skip, options):
    """What is inherited from scikit-learn or `dict` is documented there, with links that lead nowhere here."""
    function = getattr(member, "fget", None) or getattr(member, "func", member)
    is_ours = (getattr(function, "__module__", None) or "").startswith("gpuforest")
    return skip or not is_ours


def setup(app):
    app.connect("autodoc-skip-member", skip_foreign_members)
