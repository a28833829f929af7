"""Exact inference and learning for Bayesian networks, dynamic networks and HMMs.

The public names are listed in `__init__.pyi` and imported on first use, so that a short shell
command loads only what it needs.
"""

import concurrent.futures.thread  # noqa: F401 (pandas needs it, and it cannot load once the main thread ends)

import lazy_loader

from pgm_engine.display import Displayed
from pgm_engine.version import VERSION

__version__ = VERSION
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _render(shown: Displayed) -> dict[str, str]:
    from pgm_engine.drawing.notebook import mimebundle

    return mimebundle(shown)


Displayed.render = _render
