"""Exact inference and learning for Bayesian networks, dynamic networks and HMMs.

The public names are listed in `__init__.pyi` and imported on first use, so that a short shell
command loads only what it needs.
"""

import concurrent.futures.thread  # noqa: F401 (pandas needs it, and it cannot load once the main thread ends)

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
